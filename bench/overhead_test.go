package bench

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	loads = []load{
		{"GET", 0, false},
		{"POST_1KiB_GetBody", 1 << 10, true},
		{"POST_1KiB_stream", 1 << 10, false},
		{"POST_1MiB_GetBody", 1 << 20, true},
		{"POST_1MiB_stream", 1 << 20, false},
	}
)

func BenchmarkSerial(b *testing.B) {
	eachCase(b, func(b *testing.B, rt http.RoundTripper, newCaller func() *caller) {
		c := newCaller()
		runtime.GC() // of the setup, which must not be timed
		for b.Loop() {
			if !c.call(rt) {
				b.Fatal("a call failed")
			}
		}
	})
}

func BenchmarkParallel(b *testing.B) {
	eachCase(b, func(b *testing.B, rt http.RoundTripper, newCaller func() *caller) {
		callers := make(chan *caller, runtime.GOMAXPROCS(0))
		for n := range cap(callers) {
			c := newCaller()
			c.next = n * len(c.requests) / cap(callers) // so that they do not visit hosts in step
			callers <- c
		}
		runtime.GC() // of the setup, which must not be timed
		b.ResetTimer()
		b.RunParallel(func(pb *testing.PB) {
			for c := <-callers; pb.Next(); {
				if !c.call(rt) {
					b.Error("a call failed")
				}
			}
		})
	})
}

// eachCase runs a sub-benchmark, such as GET/quota=false/hosts=1/respite, on a
// transport that has already seen every host. Only respite keeps state by host.
func eachCase(b *testing.B, run func(*testing.B, http.RoundTripper, func() *caller)) {
	for _, l := range loads {
		for _, quota := range []bool{false, true} {
			for _, hosts := range []int{1, 10_000} {
				for _, c := range clients {
					b.Run(fmt.Sprintf("%s/quota=%t/hosts=%d/%s", l.name, quota, hosts, c.name), func(b *testing.B) {
						rt := c.build(newInstant(hosts, quota), interactive)
						warm := newCaller(load{size: min(l.size, 1), getBody: l.getBody}, hosts, quota)
						for range warm.requests {
							require.True(b, warm.call(rt))
						}
						b.ReportAllocs()
						run(b, rt, func() *caller { return newCaller(l, hosts, quota) })
					})
				}
			}
		}
	}
}

// BenchmarkLoopback sends real GETs to a server in this process.
func BenchmarkLoopback(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	for _, c := range clients {
		b.Run(c.name, func(b *testing.B) {
			base := &http.Transport{MaxIdleConnsPerHost: runtime.GOMAXPROCS(0)}
			defer base.CloseIdleConnections()
			client := &http.Client{Transport: c.build(base, interactive)}
			req, err := http.NewRequest(http.MethodGet, server.URL+"/contacts/17", nil)
			require.NoError(b, err)
			req.Header.Set("Authorization", mainToken)
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				for req := req.Clone(req.Context()); pb.Next(); {
					if !succeeded(client.Do(req)) {
						b.Error("a call failed")
					}
				}
			})
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "calls/s")
		})
	}
}

// BenchmarkLowQuota times a GET whose quota is low enough for respite to follow,
// which takes the same locks as any call to an origin in trouble.
func BenchmarkLowQuota(b *testing.B) {
	for _, con := range clients {
		b.Run(con.name, func(b *testing.B) {
			rt, c := con.build(newInstant(1, false), interactive), newCaller(load{}, 1, false)
			c.resp.Header.Set("X-RateLimit-Limit", "100")
			c.resp.Header.Set("X-RateLimit-Remaining", "99")
			c.resp.Header.Set("X-RateLimit-Reset", fmt.Sprint(time.Now().Add(time.Minute).Unix()))
			b.ReportAllocs()
			for b.Loop() {
				if !c.call(rt) {
					b.Fatal("a call failed")
				}
			}
		})
	}
}
