package bench

import (
	"context"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	callDeadline = 30 * time.Second
	jobDeadline  = time.Hour
	mainToken    = "Bearer main"
)

// A scene is one run of one incident against one contender.
type scene struct {
	params
	grown     growth
	seed      uint64
	upstream  *upstream
	newClient func() http.RoundTripper
	client    http.RoundTripper

	callers sync.WaitGroup
	sources uint64 // random sources handed out
	mu      sync.Mutex
	calls   calls
}

// A request is what a caller asks for.
type request struct {
	token, path string
	deadline    time.Duration
}

// random returns a source of its own, so that every contender meets the same
// arrivals whatever the order in which goroutines run.
func (s *scene) random() *rand.Rand {
	s.sources++
	return rand.New(rand.NewPCG(s.seed, s.sources))
}

func (s *scene) now() time.Duration { return time.Since(s.upstream.start) }

// put makes one call and records how it ended.
func (s *scene) put(client http.RoundTripper, r request) {
	ctx, cancel := context.WithTimeout(context.Background(), r.deadline)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPut, "https://api.example.com"+r.path, strings.NewReader(`{"name":"Ada"}`))
	if err != nil {
		panic(err)
	}
	req.Header.Set("Authorization", r.token)

	c := call{request: r, start: s.now()}
	if resp, err := client.RoundTrip(req); err == nil {
		c.ok = resp.StatusCode == http.StatusOK
		resp.Body.Close()
	}
	c.end = s.now()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, c)
}

// stream starts callers that arrive at random, rate a second, until end.
func (s *scene) stream(rate float64, end time.Duration, token string, path func(n int) string) {
	arrivals := s.random()
	s.callers.Go(func() {
		for n := 0; ; n++ {
			time.Sleep(times(time.Second, arrivals.ExpFloat64()/rate))
			if s.now() >= end {
				return
			}
			s.callers.Go(func() { s.put(s.client, request{token, path(n), callDeadline}) })
		}
	})
}

// traffic runs the scene's own stream until end, and returns its calls.
func (s *scene) traffic(end time.Duration) calls {
	s.stream(s.rate, end, mainToken, s.shape.path)
	return s.wait()
}

// stampede runs every job at once, each starting at random within a second.
func (s *scene) stampede() calls {
	arrivals := s.random()
	for n := range int(s.jobs) {
		delay := times(time.Second, arrivals.Float64())
		s.callers.Go(func() {
			time.Sleep(delay)
			s.put(s.client, request{mainToken, s.shape.path(n), jobDeadline})
		})
	}
	return s.wait()
}

// batch runs jobs through workers that all start together.
func (s *scene) batch(jobs int) calls {
	var taken atomic.Int64
	for range int(s.workers) {
		s.callers.Go(func() {
			for n := int(taken.Add(1)); n <= jobs; n = int(taken.Add(1)) {
				s.put(s.client, request{mainToken, s.shape.path(n), jobDeadline})
			}
		})
	}
	return s.wait()
}

// wait returns every call of the scene once the last has ended.
func (s *scene) wait() calls {
	s.callers.Wait()
	return s.calls
}
