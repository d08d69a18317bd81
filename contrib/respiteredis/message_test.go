package respiteredis

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/respite/respite"
)

// sample is version 1 as it is stored. Later releases must still read it.
const sample = `{"v":1,"from":"A","at_ms":1800000000000,"kind":"hold","origin":"https://crm.test","route":"255","wait_ms":600000,"age_ms":0}`

func TestFormatIsStable(t *testing.T) {
	m := newMessage(hold(255, 10*time.Minute), "A", 1800000000000)
	payload, err := json.Marshal(m)
	require.NoError(t, err)
	assert.Equal(t, sample, string(payload))
	assert.Equal(t, "hold 00000000000000ff https://crm.test", m.subject())

	read, err := decode(strings.Replace(sample, "{", `{"added_later":[1],`, 1))
	require.NoError(t, err)
	assert.Equal(t, m, read)
}

func TestDecodeRejects(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{"}", "", "not a notice"},
		{`"255"`, `"-1"`, "not a notice"},
		{`"v":1`, `"v":2`, "format version 2"},
		{"hold", "quota", "unknown kind"},
		{"https://", "", "origin"},
		{"crm", strings.Repeat("a", maxOrigin), "origin"},
		{"crm", strings.Repeat("a", maxPayload), "over 4096 bytes"},
		{"600000", "-1", "out of range"},
		{"600000", "9223372036854775807", "out of range"},
		{"1800000000000", "0", "out of range"},
	} {
		_, err := decode(strings.Replace(sample, c.old, c.new, 1))
		assert.ErrorContains(t, err, c.want)
	}
}

func TestLateNoticesAreAged(t *testing.T) {
	m := newMessage(respite.Notice{Kind: respite.NoticeOpen, Wait: time.Second, Age: time.Second}, "A", 5000)
	for now, want := range map[int64][2]int64{4000: {1000, 1000}, 5400: {600, 1400}, 9000: {0, 5000}} {
		n := m.notice(now)
		assert.Equal(t, want, [2]int64{n.Wait.Milliseconds(), n.Age.Milliseconds()})
	}
	assert.True(t, newMessage(hold(1, time.Nanosecond), "A", 1).holds(), "rounding made a lift of a hold")
}

func TestOnlyRedisKnowsTheTimeOfDay(t *testing.T) {
	// Two processes, a day apart, read Redis's clock at one moment with a 20 ms round trip.
	here, there := time.Unix(0, 0), time.Unix(86400, 0)
	sender, hearer := clock{5000, here, here.Add(millis(20))}, clock{5000, there, there.Add(millis(20))}

	m := newMessage(hold(1, time.Second), "A", sender.latest(here.Add(millis(100))))
	wait := m.notice(hearer.earliest(there.Add(millis(400)))).Wait
	assert.Equal(t, millis(700+21), wait, "want what is left, erring long by the round trip")
}
