package respiteredis

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/respite/respite"
)

func TestOutboxKeepsTheLatestOfAKind(t *testing.T) {
	var o outbox
	o.add(hold(1, time.Hour), time.Now())
	inFlight := o.first()
	for _, n := range []respite.Notice{circuit(respite.NoticeOpen), circuit(respite.NoticeClosed), hold(1, 0), circuit(respite.NoticeOpen)} {
		assert.True(t, o.add(n, time.Now()))
	}
	o.remove(inFlight)

	var got []respite.Notice
	for q := o.first(); q != nil; q = o.first() {
		got = append(got, q.Notice)
		o.remove(q)
	}
	assert.Equal(t, []respite.Notice{circuit(respite.NoticeClosed), hold(1, 0), circuit(respite.NoticeOpen)}, got)
}

func TestOutboxDropsTheOldest(t *testing.T) {
	var o outbox
	for route := range uint64(maxQueued + 2) {
		assert.Equal(t, route < maxQueued, o.add(hold(route, time.Hour), time.Now()))
	}
	assert.Len(t, o.queue, maxQueued)
	assert.EqualValues(t, 2, o.first().Route)
}
