package respiteredis

import (
	"context"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/respite/respite"
)

const (
	// ample is a time that only a fault uses up, however loaded the machine.
	ample = 20 * time.Second
	tick  = 5 * time.Millisecond

	crm = "https://crm.test"
)

// A server is a redis-server that belongs to one test.
type server struct {
	t    *testing.T
	addr string
	args []string
	cmd  *exec.Cmd
}

func startRedis(t *testing.T, args ...string) *server {
	t.Helper()
	if _, err := exec.LookPath("redis-server"); err != nil {
		require.NotEqual(t, "1", os.Getenv("RESPITE_REQUIRE_SERVERS"), "redis-server is not on PATH")
		t.Skip("skipped a test against real Redis: install redis-server")
	}
	port := freePort(t)
	s := &server{t: t, addr: "127.0.0.1:" + port}
	s.args = append([]string{"--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", t.TempDir()}, args...)
	t.Cleanup(s.kill)
	s.start()
	return s
}

func freePort(t *testing.T) string {
	l := listen(t)
	defer l.Close()
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
}

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return l
}

func (s *server) start() {
	s.cmd = exec.Command("redis-server", s.args...)
	require.NoError(s.t, s.cmd.Start())
	require.Eventually(s.t, func() bool {
		conn, err := net.Dial("tcp", s.addr)
		return err == nil && conn.Close() == nil
	}, ample, tick, "redis-server did not start")
}

func (s *server) kill() {
	if s.cmd.Process != nil && s.cmd.ProcessState == nil {
		_ = s.cmd.Process.Kill()
		_ = s.cmd.Wait()
	}
}

// connect returns a client that would wait for ever.
func connect(t *testing.T, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: -1, WriteTimeout: -1})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// A link is a slow network in front of Redis. While frozen it holds all bytes back.
type link struct {
	addr   string
	frozen sync.RWMutex
}

func startLink(t *testing.T, to string, roundTrip time.Duration) *link {
	listener := listen(t)
	l := &link{addr: listener.Addr().String()}
	var pumps sync.WaitGroup
	pumps.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", to)
			if err != nil {
				_ = near.Close()
				continue
			}
			pumps.Go(func() { l.pump(near, far, roundTrip/2) })
			pumps.Go(func() { l.pump(far, near, roundTrip/2) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		pumps.Wait()
	})
	return l
}

func (l *link) pump(to io.WriteCloser, from io.Reader, delay time.Duration) {
	defer to.Close()
	buffer := make([]byte, 16<<10)
	for {
		n, err := from.Read(buffer)
		time.Sleep(delay)
		l.frozen.RLock()
		_, _ = to.Write(buffer[:n])
		l.frozen.RUnlock()
		if err != nil {
			return
		}
	}
}

func (l *link) freeze(t *testing.T) (thaw func()) {
	l.frozen.Lock()
	thaw = sync.OnceFunc(l.frozen.Unlock)
	context.AfterFunc(t.Context(), thaw)
	return thaw
}

// A member is a Fleet, and what it has told its transport.
type member struct {
	*Fleet
	heard  chan respite.Notice
	failed chan error
}

func newFleet(t *testing.T, client redis.UniversalClient, opts ...Option) *Fleet {
	f, err := New(client, append([]Option{WithTimeout(ample)}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, f.Close()) })
	return f
}

func join(t *testing.T, client redis.UniversalClient, opts ...Option) *member {
	m := &member{newFleet(t, client, opts...), make(chan respite.Notice, 2*maxStored), make(chan error, 100)}
	require.NoError(t, m.Join(func(n respite.Notice) { m.heard <- n }, func(err error) { m.failed <- err }))
	return m
}

func next[T any](t *testing.T, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(ample):
		require.FailNow(t, "nothing arrived")
	}
	return value
}

func hold(route uint64, wait time.Duration) respite.Notice {
	return respite.Notice{Kind: respite.NoticeHold, Origin: crm, Route: route, Wait: wait}
}

func circuit(kind respite.NoticeKind) respite.Notice { return respite.Notice{Kind: kind, Origin: crm} }
