// Command outage drives a plain client and a respite client through a local
// upstream that throttles, dies and recovers, and prints a line for each second.
package main

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/respite/respite"
	"github.com/respite/respite/respitetest"
)

const (
	seconds, perSecond = 12, 10

	throttled, calm = 1 * time.Second, 2 * time.Second
	dead, back      = 4 * time.Second, 8 * time.Second
)

// A driver calls an upstream of its own, and counts what happens.
type driver struct {
	client          *http.Client
	upstream        *respitetest.Upstream
	succeeded, lost atomic.Int64
}

func newDriver(transport http.RoundTripper) *driver {
	return &driver{
		client: &http.Client{Transport: transport},
		upstream: respitetest.New(respitetest.Statuses(http.StatusOK).
			Outage(throttled, calm, respitetest.RetryAfter(http.StatusTooManyRequests, time.Second)).
			Outage(dead, back, respitetest.Reply{Drop: true})),
	}
}

func (d *driver) run() {
	server := httptest.NewServer(d.upstream)
	defer server.Close()
	var calls sync.WaitGroup
	tick := time.Tick(time.Second / perSecond)
	for n := range seconds * perSecond {
		<-tick
		calls.Go(func() { d.put(fmt.Sprintf("%s/contacts/%d", server.URL, n)) })
	}
	calls.Wait()
}

func (d *driver) put(url string) {
	req, err := http.NewRequest(http.MethodPut, url, nil)
	if err != nil {
		panic(err)
	}
	resp, err := d.client.Do(req)
	if err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK {
		d.succeeded.Add(1)
	} else {
		d.lost.Add(1)
	}
}

func (d *driver) String() string {
	return fmt.Sprintf("%4d %4d %4d", d.upstream.Count(), d.succeeded.Load(), d.lost.Load())
}

// waits counts the waits that have ended, by their cause.
type waits struct {
	mu     sync.Mutex
	causes map[respite.Reason]int
}

func (w *waits) observe(_ context.Context, e respite.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if e.Kind == respite.EventWait {
		w.causes[e.Reason]++
	}
}

// take describes the waits since it was last called.
func (w *waits) take() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	var parts []string
	for _, cause := range slices.Sorted(maps.Keys(w.causes)) {
		parts = append(parts, fmt.Sprintf("%s ×%d", cause, w.causes[cause]))
	}
	clear(w.causes)
	return strings.Join(parts, ", ")
}

func upstreamAt(t time.Duration) string {
	switch {
	case throttled <= t && t < calm:
		return "throttles"
	case dead <= t && t < back:
		return "is dead"
	}
	return "is well"
}

func main() {
	waited := &waits{causes: map[respite.Reason]int{}}
	plain := newDriver(http.DefaultTransport)
	wrapped := newDriver(respite.MustNew(nil, respite.WithObserver(waited.observe)))
	var drivers sync.WaitGroup
	drivers.Go(plain.run)
	drivers.Go(wrapped.run)

	const row = "%4v  %-9s | %14v | %14v | %s\n"
	fmt.Printf("%d calls a second, and the totals so far\n\n", perSecond)
	fmt.Printf(row, "", "", "plain", "respite", "")
	fmt.Printf(row, "time", "upstream", "sent   ok lost", "sent   ok lost", "waits that ended")
	tick := time.Tick(time.Second)
	for t := time.Duration(0); t < seconds*time.Second; t += time.Second {
		<-tick
		fmt.Printf(row, t+time.Second, upstreamAt(t), plain, wrapped, waited.take())
	}
	drivers.Wait()
	fmt.Printf(row, "end", "", plain, wrapped, waited.take())
}
