package respiteotel_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/respite/respite"
	"github.com/respite/respite/contrib/respiteotel"
	"github.com/respite/respite/respitetest"
)

// trip fails enough calls to open url's circuit.
func (r *rig) trip(transport *respite.Transport, url string) {
	ctx, _ := respite.NoWait(r.t.Context(), 1)
	for range 20 {
		_ = r.call(ctx, transport, "GET", url)
	}
}

func (r *rig) circuits() counts { return r.by("respite.circuit.status", "respite.circuit.state") }

func TestCircuitThroughAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		script := respitetest.Sequence(respitetest.Reply{Delay: time.Second}).Outage(0, time.Second, respitetest.Reply{Unreachable: true})
		transport := r.transport(respitetest.New(script))
		assert.Empty(t, r.circuits())

		r.trip(transport, api)
		assert.Equal(t, counts{"closed": 0, "half-open": 0, "open": 1}, r.circuits())
		assert.Equal(t, counts{"connect": 1}, r.by("respite.circuit.openings", "error.type"))

		time.Sleep(time.Second)
		for range 3 {
			go func() { assert.NoError(t, r.call(t.Context(), transport, "GET", api)) }()
		}
		synctest.Wait()
		assert.Equal(t, counts{"closed": 0, "half-open": 1, "open": 0}, r.circuits())
		assert.Equal(t, counts{server: 2}, r.by("respite.waiting", ""))

		time.Sleep(time.Minute)
		assert.Equal(t, counts{"closed": 1, "half-open": 0, "open": 0}, r.circuits())
		assert.Equal(t, counts{"api.test": 1}, r.by("respite.circuit.probes", "server.address"))
		assert.Equal(t, counts{"api.test": 1}, r.by("respite.circuit.closings", "server.address"))

		time.Sleep(time.Hour)
		assert.Empty(t, r.circuits(), "a healthy origin is forgotten")
	})
}

func TestHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		transport := r.transport(respitetest.New(respitetest.Sequence(respitetest.RetryAfter(429, 2*time.Minute))))
		require.NoError(t, r.call(t.Context(), transport, "GET", api))
		assert.Equal(t, counts{server: 1}, r.by("respite.holds", ""))
		time.Sleep(3 * time.Minute)
		assert.Equal(t, counts{server: 0}, r.by("respite.holds", ""))
	})
}

func TestTransportsAndUnnamedOriginsAddUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, respiteotel.WithMaxOrigins(1))
		dead := respitetest.New(respitetest.Statuses(502))
		for range 2 {
			transport := r.transport(dead)
			for _, url := range []string{api, "https://b.test", "https://c.test"} {
				r.trip(transport, url)
			}
		}
		assert.Equal(t, counts{"closed": 0, "half-open": 0, "open": 6}, r.circuits())
		assert.Equal(t, counts{"api.test": 2, "_OTHER": 4}, r.by("respite.circuit.status", "server.address"))
	})
}

func TestUnregister(t *testing.T) {
	r := newRig(t)
	transport := respite.MustNew(respitetest.New(respitetest.Statuses(502)))
	registration, err := r.Watch(transport)
	require.NoError(t, err)
	r.trip(transport, api)
	require.NotEmpty(t, r.circuits())
	require.NoError(t, registration.Unregister())
	assert.Empty(t, r.circuits())
}
