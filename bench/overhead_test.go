package bench

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestOverhead prints the time that each stack adds to a success, and respite's
// as a share of the cheapest peer's.
func TestOverhead(t *testing.T) {
	command(t)
	head := []string{"Path", "Callers", "Bare, ns", "respite adds", "Allocations"}
	for _, s := range peerStacks {
		head = append(head, s.name+" adds")
	}
	rows := [][]string{append(head, "Ratio")}
	selected := matcher(t, *pathsFlag)
	for _, p := range successPaths() {
		if !selected(p.name) {
			continue
		}
		// A subtest ends its callers' contexts, which frees their memory for the next path.
		t.Run(p.name, func(t *testing.T) {
			rows = append(rows, overheadRow(t, p, 1), overheadRow(t, p, runtime.GOMAXPROCS(0)))
		})
	}
	fmt.Print(markdown(rows))
}

func overheadRow(t *testing.T, p successPath, callers int) []string {
	var rigs []*rig
	for _, s := range stacks {
		rigs = append(rigs, newRig(t, p, s))
	}
	perCall := timeInTurns(t, rigs, callers)
	base, ours, theirs := perCall[0], perCall[1], perCall[2:]
	allocations := testing.AllocsPerRun(100, func() { rigs[1].callers[0].call(rigs[1].transport) })
	row := []string{p.name, fmt.Sprint(callers), formatNumber(base), formatNumber(ours - base), formatNumber(allocations)}
	for _, peer := range theirs {
		row = append(row, formatNumber(peer-base))
	}
	return append(row, fmt.Sprintf("%.2f", (ours-base)/(slices.Min(theirs)-base)))
}

// timeInTurns returns each rig's median nanoseconds a call. The rigs take short
// turns, so that other work on the machine slows them all alike.
func timeInTurns(t *testing.T, rigs []*rig, callers int) []float64 {
	const rounds, turn = 15, 12 * time.Millisecond
	counts := make([]int, len(rigs))
	for i, r := range rigs {
		counts[i] = r.callsIn(t, turn, callers)
	}
	samples := make([][]float64, len(rigs))
	for range rounds {
		for i, r := range rigs {
			took := r.time(t, counts[i], callers)
			samples[i] = append(samples[i], float64(took)/float64(counts[i]*callers))
		}
	}
	var medians []float64
	for _, s := range samples {
		medians = append(medians, percentile(s, 50))
	}
	return medians
}

// callsIn returns about how many calls each caller makes in d.
func (r *rig) callsIn(t *testing.T, d time.Duration, callers int) int {
	for n := 8; ; n *= 2 {
		// The quicker of two, so that one interruption does not end the search.
		if took := min(r.time(t, n, callers), r.time(t, n, callers)); took >= d/4 {
			return max(1, int(float64(n)*float64(d)/float64(took)))
		}
	}
}

// time returns how long the callers take to make n calls each.
func (r *rig) time(t *testing.T, n, callers int) time.Duration {
	r.prepare()
	var running sync.WaitGroup
	start := time.Now()
	for _, c := range r.callers[:callers] {
		running.Go(func() {
			for range n {
				if !c.call(r.transport) {
					t.Error("a call failed")
					return
				}
			}
		})
	}
	running.Wait()
	return time.Since(start)
}

// TestSuccessPaths keeps the rigs working, for more calls than one low quota allows.
func TestSuccessPaths(t *testing.T) {
	for _, p := range successPaths() {
		if p.load.size > 1<<10 || p.load.hosts > 1 {
			continue // these are slow to run, and differ only in size
		}
		for _, s := range stacks {
			r := newRig(t, p, s)
			r.time(t, 600, 1)
			assert.False(t, r.base.failNext, "%s/%s did not meet its failure", p.name, s.name)
		}
	}
}

// BenchmarkSerial and BenchmarkParallel time the same paths one by one, for profiles.
func BenchmarkSerial(b *testing.B) {
	eachRig(b, func(b *testing.B, r *rig) {
		for b.Loop() {
			if !r.callers[0].call(r.transport) {
				b.Fatal("a call failed")
			}
		}
	})
}

func BenchmarkParallel(b *testing.B) {
	eachRig(b, func(b *testing.B, r *rig) {
		idle := make(chan *caller, len(r.callers))
		for _, c := range r.callers {
			idle <- c
		}
		b.ResetTimer()
		b.RunParallel(func(pb *testing.PB) {
			c := <-idle
			for pb.Next() {
				if !c.call(r.transport) {
					b.Error("a call failed")
				}
			}
		})
	})
}

// eachRig runs a sub-benchmark, such as low-quota/respite, for each path and stack.
func eachRig(b *testing.B, run func(*testing.B, *rig)) {
	for _, p := range successPaths() {
		for _, s := range stacks {
			b.Run(p.name+"/"+s.name, func(b *testing.B) {
				r := newRig(b, p, s)
				r.prepare()
				b.ReportAllocs()
				runtime.GC() // of the setup, which must not be timed
				run(b, r)
			})
		}
	}
}

// BenchmarkLoopback sends real GETs to a server in this process.
func BenchmarkLoopback(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	for _, s := range stacks {
		b.Run(s.name, func(b *testing.B) {
			base := &http.Transport{MaxIdleConnsPerHost: runtime.GOMAXPROCS(0)}
			defer base.CloseIdleConnections()
			client := &http.Client{Transport: s.build(base, successPath{}), Timeout: callDeadline}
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
