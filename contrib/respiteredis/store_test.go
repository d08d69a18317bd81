package respiteredis

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/respite/respite"
)

func TestLatecomerLearnsWhatIsInForce(t *testing.T) {
	t.Parallel()
	client := connect(t, startRedis(t).addr)
	a, witness := join(t, client), join(t, client)
	const mended = "https://mended.test"
	for _, n := range []respite.Notice{
		hold(1, time.Hour), hold(1, time.Minute), // the longer stands
		hold(2, time.Hour), hold(2, 0),
		{Kind: respite.NoticeOpen, Origin: mended}, {Kind: respite.NoticeClosed, Origin: mended},
		{Kind: respite.NoticeOpen, Origin: crm, Age: time.Minute}, circuit(respite.NoticeProbe),
	} {
		a.Announce(n)
		next(t, witness.heard)
	}

	late := join(t, client)
	require.Len(t, late.heard, 2)
	open, held := <-late.heard, <-late.heard
	assert.Equal(t, respite.Notice{Kind: respite.NoticeOpen, Origin: crm, Age: open.Age}, open)
	assert.GreaterOrEqual(t, open.Age, time.Minute)
	assert.Equal(t, hold(1, held.Wait), held)
	assert.InDelta(t, time.Hour, held.Wait, float64(ample))
}

func TestReadsStoredVersion1(t *testing.T) {
	t.Parallel()
	client := connect(t, startRedis(t).addr)
	now := client.Time(t.Context()).Val()
	put := func(subject, payload string, ago time.Duration) {
		at := now.Add(-ago).UnixMilli()
		payload = strings.Replace(payload, "1800000000000", strconv.FormatInt(at, 10), 1)
		require.NoError(t, client.HSet(t.Context(), "respite:v1:{default}:state", subject, payload).Err())
		require.NoError(t, client.ZAdd(t.Context(), "respite:v1:{default}:ends", redis.Z{Score: float64(at + 600000), Member: subject}).Err())
	}
	put("hold 00000000000000ff https://crm.test", sample, 4*time.Minute)
	put("lapsed", sample, time.Hour)
	put("junk", "\xff", 5*time.Minute)

	m := join(t, client)
	require.Len(t, m.heard, 1)
	n := <-m.heard
	assert.Equal(t, hold(255, n.Wait), n)
	assert.InDelta(t, 6*time.Minute, n.Wait, float64(ample))
	assert.ErrorContains(t, next(t, m.failed), "ignored a payload")
}

func TestBadAndStalePayloadsAreNotHeard(t *testing.T) {
	t.Parallel()
	client := connect(t, startRedis(t).addr)
	a, b := join(t, client), join(t, client)
	for _, payload := range []string{"", "[]", `{"v":2}`, strings.Replace(sample, "1800000000000", "1", 1)} {
		require.NoError(t, client.Publish(t.Context(), "respite:v1:{default}:notices", payload).Err())
	}
	a.Announce(respite.Notice{Kind: "new", Origin: crm})
	a.Announce(hold(1, time.Hour))
	assert.EqualValues(t, 1, next(t, b.heard).Route)
	assert.Len(t, b.failed, 1)
}

func TestRedisIgnoresACommandThatArrivesStale(t *testing.T) {
	t.Parallel()
	client := connect(t, startRedis(t).addr)
	f, now := newFleet(t, client), client.Time(t.Context()).Val().UnixMilli()
	require.NoError(t, f.send(t.Context(), newMessage(hold(1, time.Hour), "A", now)))
	require.NoError(t, f.send(t.Context(), newMessage(hold(1, 0), "B", now-5000)))
	assert.Len(t, join(t, client).heard, 1, "an old lift ended a new hold")
}

func TestStoreIsBounded(t *testing.T) {
	t.Parallel()
	client := connect(t, startRedis(t).addr)
	f, now := newFleet(t, client), client.Time(t.Context()).Val().UnixMilli()
	for route := range uint64(maxStored + 5) {
		require.NoError(t, f.send(t.Context(), newMessage(hold(route, time.Hour), "A", now+int64(route))))
	}
	state, ends := f.keys()[0], f.keys()[1]
	assert.EqualValues(t, maxStored, client.HLen(t.Context(), state).Val())
	late := join(t, client)
	assert.Len(t, late.heard, maxStored)
	assert.EqualValues(t, 5, next(t, late.heard).Route, "those that end soonest make room")

	require.NoError(t, client.Del(t.Context(), ends).Err())
	require.NoError(t, f.send(t.Context(), newMessage(hold(1, time.Hour), "A", now)))
	assert.EqualValues(t, 1, client.HLen(t.Context(), state).Val(), "eviction left orphans")
}
