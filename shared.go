package respite

import (
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/respite/respite/internal/table"
)

const (
	// maxRecords bounds what a transport remembers, of all kinds together.
	maxRecords = 50_000
	// forgetAfter is how long a record outlives its last trouble.
	forgetAfter = 5 * time.Minute
)

// shared is what the requests of one transport have learned. Only trouble and
// declared limits make records, so calls to a healthy origin take no lock.
type shared struct {
	config *config

	// These count records, in all and by origin hash, to be read without mu.
	total    atomic.Int32
	byOrigin [1024]atomic.Int32

	mu      sync.Mutex
	records *table.Table[key, table.Value]
	clock   uint64 // orders events, where the time of day may tie
}

type key struct {
	origin, id uint64
	kind       recordKind
}

type recordKind uint64 // a whole word, so that keys hash as plain memory

const (
	kindUpstream recordKind = iota
	kindLimit
	kindLane
	kindPool
	kindPacer
	kindFork
	kindLatency
)

func (s *shared) init(c *config) {
	s.config = c
	s.records = table.New[key, table.Value](maxRecords, func(k key) { s.count(k, -1) })
}

func (s *shared) count(k key, delta int32) {
	s.total.Add(delta)
	s.byOrigin[k.origin%uint64(len(s.byOrigin))].Add(delta)
}

// mayKnow is false only if there is no record of req's origin.
func (s *shared) mayKnow(req *http.Request, t *target) bool {
	if s.total.Load() == 0 {
		return false
	}
	t.locate(req)
	return s.byOrigin[t.originHash%uint64(len(s.byOrigin))].Load() > 0
}

// lock returns the time once mu is held, so that it never runs backwards there.
func (s *shared) lock() time.Time {
	s.mu.Lock()
	now := time.Now()
	s.records.Expire(now.Add(-forgetAfter))
	return now
}

// The functions below require that mu is held.

func (s *shared) tick() uint64 {
	s.clock++
	return s.clock
}

func (s *shared) add(k key, record table.Value) {
	s.records.Add(k, record)
	s.count(k, 1)
}

func find[R table.Value](s *shared, k key) R {
	record, _ := s.records.Get(k).(R)
	return record
}
