// Command outage drives a plain client and a respite client through a local
// upstream that throttles, dies and recovers, and prints what respite does.
package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"

	"github.com/respite/respite"
	"github.com/respite/respite/respitetest"
)

const (
	calls = 24
	gap   = 400 * time.Millisecond

	throttled, calm = 900 * time.Millisecond, 1900 * time.Millisecond
	dead, back      = 3900 * time.Millisecond, 7400 * time.Millisecond
)

type callNumber struct{}

func main() {
	start := time.Now()
	say := func(format string, args ...any) {
		fmt.Printf("%5.2fs  %s\n", time.Since(start).Seconds(), fmt.Sprintf(format, args...))
	}
	for at, news := range map[time.Duration]string{
		throttled: "throttles", calm: "stops throttling", dead: "dies", back: "recovers",
	} {
		time.AfterFunc(at, func() { say("======== the upstream %s ========", news) })
	}
	narrate := respite.WithObserver(func(ctx context.Context, e respite.Event) {
		say("call %-2v  %s", ctx.Value(callNumber{}), describe(e))
	})

	var plain, wrapped string
	var wg sync.WaitGroup
	wg.Go(func() { plain = drive(&http.Client{}) })
	wg.Go(func() { wrapped = drive(&http.Client{Transport: respite.MustNew(nil, narrate)}) })
	wg.Wait()
	fmt.Printf("\n%-8s %9s %5s %21s\n", "client", "succeeded", "lost", "reached the upstream")
	fmt.Printf("%-8s %s\n%-8s %s\n", "plain", plain, "respite", wrapped)
}

// drive makes calls at a steady rate to an upstream of the client's own.
func drive(client *http.Client) (summary string) {
	upstream := respitetest.New(respitetest.Statuses(http.StatusOK).
		Outage(throttled, calm, respitetest.RetryAfter(http.StatusTooManyRequests, time.Second)).
		Outage(dead, back, respitetest.Reply{Drop: true}))
	server := httptest.NewServer(upstream)
	defer server.Close()

	var succeeded atomic.Int64
	var wg sync.WaitGroup
	for n := 1; n <= calls; n++ {
		wg.Go(func() {
			ctx := context.WithValue(context.Background(), callNumber{}, n)
			if put(ctx, client, fmt.Sprintf("%s/contacts/%d", server.URL, n)) {
				succeeded.Add(1)
			}
		})
		time.Sleep(gap)
	}
	wg.Wait()
	return fmt.Sprintf("%9d %5d %21d", succeeded.Load(), calls-succeeded.Load(), upstream.Count())
}

func put(ctx context.Context, client *http.Client, url string) bool {
	req, err := http.NewRequestWithContext(ctx, http.MethodPut, url, nil)
	if err != nil {
		panic(err)
	}
	resp, err := client.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

func describe(e respite.Event) string {
	d := e.Duration.Round(time.Millisecond)
	switch {
	case e.Kind == respite.EventAttempt && e.Err != nil:
		return fmt.Sprintf("attempt %d: %s", e.Attempt, e.Reason)
	case e.Kind == respite.EventAttempt:
		return fmt.Sprintf("attempt %d: %d %s", e.Attempt, e.Status, http.StatusText(e.Status))
	case e.Kind == respite.EventRetry:
		return fmt.Sprintf("will retry in %v (%s)", d, e.Reason)
	case e.Kind == respite.EventWait:
		return fmt.Sprintf("waited %v (%s)", d, e.Reason)
	}
	return fmt.Sprintf("** %s (%s)", e.Kind, e.Reason)
}
