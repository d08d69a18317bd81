package respiteredis

import (
	"net/http"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/respite/respite"
	"github.com/respite/respite/provider"
	"github.com/respite/respite/respitetest"
)

// released is what transports of the first release left in Redis at releasedAt,
// after two 429s and a dead host. Never edit it; add a sample for a new version.
var released = []struct {
	subject string
	end     int64
	payload string
}{
	{"circuit https://down.test", 1798910279419, `{"v":1,"from":"UT5JPTJFFNB4CL3OKDMTYDWUXT","at_ms":1798910269419,"kind":"open","origin":"https://down.test","route":"885633566752158721","wait_ms":0,"age_ms":0}`},
	{"hold 85ccd196f9e82d16 https://crm.test", 1798910869417, `{"v":1,"from":"IYC3UCVE7REJIPD7XG5NAN7P4H","at_ms":1798910269417,"kind":"hold","origin":"https://crm.test","route":"9641311348661431574","wait_ms":600000,"age_ms":0}`},
	{"hold 2ad8b63421cc9709 https://hub.test", 1798910869418, `{"v":1,"from":"WQWLRRG4WUY75EHOO64NDUHOUG","at_ms":1798910269418,"kind":"hold","origin":"https://hub.test","route":"3087417879584085769","wait_ms":600000,"age_ms":0}`},
}

const releasedAt = 1798910269419

func TestStateOfTheFirstReleaseStillBinds(t *testing.T) {
	t.Parallel()
	client := connect(t, startRedis(t).addr)
	// Only the time is changed, so that the state is still in force.
	now := client.Time(t.Context()).Val().UnixMilli()
	for _, r := range released {
		payload := regexp.MustCompile(`"at_ms":\d+`).ReplaceAllString(r.payload, `"at_ms":`+strconv.FormatInt(now, 10))
		require.NoError(t, client.HSet(t.Context(), "respite:v1:{default}:state", r.subject, payload).Err())
		require.NoError(t, client.ZAdd(t.Context(), "respite:v1:{default}:ends", redis.Z{Score: float64(r.end - releasedAt + now), Member: r.subject}).Err())

		m, err := decode(r.payload)
		require.NoError(t, err)
		assert.Equal(t, r.subject, m.subject())
		assert.Equal(t, r.end, m.storedUntil())
	}

	call := func(url, token string, opts ...respite.Option) (*respite.Transport, respite.Result) {
		rt := respite.MustNew(respitetest.New(respitetest.Statuses(200)), append(opts, respite.WithFleet(newFleet(t, client)))...)
		ctx, release := respite.NoWait(t.Context(), 1)
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		require.NoError(t, err)
		req.Header.Set("Authorization", "Bearer "+token)
		if resp, err := rt.RoundTrip(req); err == nil {
			resp.Body.Close()
		}
		return rt, release.Result()
	}
	_, held := call("https://crm.test/v1/contacts/17", "a")
	assert.Greater(t, held.After, 9*time.Minute)
	_, held = call("https://hub.test/crm/v3/objects/contacts", "a", provider.HubSpot())
	assert.Greater(t, held.After, 9*time.Minute)

	_, held = call("https://down.test/anything", "c")
	assert.Equal(t, respite.FateLater, held.Fate, "the circuit covers the whole origin")

	rt, free := call("https://crm.test/v1/contacts/17", "b")
	assert.Equal(t, respite.FateDone, free.Fate)
	var open []string
	for _, status := range rt.Status() {
		if !status.OpenSince.IsZero() {
			open = append(open, status.Origin)
		}
	}
	assert.Equal(t, []string{"https://down.test"}, open)
}
