package respitetest_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/respite/respite"
	"github.com/respite/respite/respitetest"
)

func Example() {
	upstream := respitetest.New(respitetest.Sequence(
		respitetest.RetryAfter(http.StatusTooManyRequests, 10*time.Millisecond),
		respitetest.Reply{Drop: true},
		respitetest.Reply{Body: "at last"},
	))
	server := httptest.NewServer(upstream)
	defer server.Close()

	client := &http.Client{Transport: respite.MustNew(nil)}
	resp, err := client.Get(server.URL)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status, "after", upstream.Count(), "requests")
	// Output: 200 OK after 3 requests
}

func TestWireAndMemoryAgree(t *testing.T) {
	for _, onWire := range []bool{false, true} {
		up := respitetest.New(respitetest.Sequence(respitetest.Reply{Status: 201, Body: "made"}.With("x-id", "7"), respitetest.Reply{Drop: true}))
		client, url := &http.Client{Transport: up}, "http://api.test"
		if onWire {
			server := httptest.NewServer(up)
			defer server.Close()
			client, url = server.Client(), server.URL
		}
		resp, err := client.Post(url+"/a?b=c", "text/plain", strings.NewReader("sent"))
		require.NoError(t, err)
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		resp.Body.Close()
		assert.Equal(t, []string{"201 Created", "7", "made"}, []string{resp.Status, resp.Header.Get("X-Id"), string(body)})

		_, err = client.Post(url, "", nil)
		assert.ErrorIs(t, err, io.EOF)
		got := up.Received()[0]
		assert.Equal(t, []string{"POST", "/a?b=c", "text/plain", "sent"}, []string{got.Method, got.URL.RequestURI(), got.Header.Get("Content-Type"), string(got.Body)})
		assert.Equal(t, 2, up.Count())
	}
}

func TestQuotaAndOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		script := respitetest.Statuses(200).Quota(2, 10*time.Second).Outage(12*time.Second, 15*time.Second, respitetest.Reply{Unreachable: true})
		client := &http.Client{Transport: respitetest.New(script)}
		var got []string
		for range 6 {
			if resp, err := client.Get("http://api.test"); err != nil {
				assert.ErrorIs(t, err, syscall.ECONNREFUSED)
				got = append(got, "down")
			} else {
				resp.Body.Close()
				got = append(got, fmt.Sprint(resp.StatusCode, resp.Header["X-Ratelimit-Remaining"], resp.Header["Retry-After"]))
			}
			time.Sleep(3 * time.Second)
		}
		assert.Equal(t, []string{"200 [1] []", "200 [0] []", "429 [0] [4]", "429 [0] [1]", "down", "200 [1] []"}, got)
	})
}

func TestOutageOnTheVirtualClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		upstream := respitetest.New(respitetest.Statuses(200).Outage(0, 10*time.Minute, respitetest.Reply{Status: 503}))
		client := &http.Client{Transport: respite.MustNew(upstream, respite.WithPatience(time.Hour))}
		resp, err := client.Get("https://api.test/contacts")
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Equal(t, http.StatusOK, resp.StatusCode)
	})
}
