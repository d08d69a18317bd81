package respiteriver_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	_ "modernc.org/sqlite"
)

var silent = slog.New(slog.DiscardHandler)

func TestMain(m *testing.M) {
	if spec := os.Getenv(workerEnv); spec != "" {
		fmt.Fprintln(os.Stderr, "worker process:", runWorkerProcess(spec))
		os.Exit(1)
	}
	goleak.VerifyTestMain(withPostgres{m})
}

// withPostgres stops the server that the tests share, if any of them started it.
type withPostgres struct{ *testing.M }

func (m withPostgres) Run() int {
	defer postgres.stop()
	return m.M.Run()
}

func migrate[Tx any](t *testing.T, driver riverdriver.Driver[Tx]) riverdriver.Driver[Tx] {
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: silent})
	require.NoError(t, err)
	_, err = migrator.Migrate(t.Context(), rivermigrate.DirectionUp, nil)
	require.NoError(t, err)
	return driver
}

func newSQLite(t *testing.T) riverdriver.Driver[*sql.Tx] {
	db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "river.db")+"?_pragma=synchronous(off)")
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	db.SetMaxOpenConns(1)
	return migrate(t, riversqlite.New(db))
}

// newPostgres makes an empty River database, and also returns its URL.
func newPostgres(t *testing.T) (riverdriver.Driver[pgx.Tx], string) {
	postgres.once.Do(func() { postgres.err = postgres.start() })
	if errors.Is(postgres.err, exec.ErrNotFound) && os.Getenv("RESPITE_REQUIRE_SERVERS") != "1" {
		t.Skipf("skipped River on PostgreSQL (%v); on Debian, install the package postgresql", postgres.err)
	}
	require.NoError(t, postgres.err)

	admin, err := pgx.Connect(t.Context(), postgres.url("postgres"))
	require.NoError(t, err)
	defer admin.Close(context.Background())
	name := fmt.Sprint("river", postgres.databases.Add(1))
	_, err = admin.Exec(t.Context(), "CREATE DATABASE "+name)
	require.NoError(t, err)

	url := postgres.url(name) + "&pool_max_conns=15"
	pool, err := pgxpool.New(context.Background(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return migrate(t, riverpgxv5.New(pool)), url
}

var postgres postgresServer

type postgresServer struct {
	once      sync.Once
	err       error
	databases atomic.Int32

	pgCtl, dir string
	port       int
}

func (p *postgresServer) url(database string) string {
	return fmt.Sprintf("postgres://postgres@127.0.0.1:%d/%s?sslmode=disable", p.port, database)
}

func (p *postgresServer) start() (err error) {
	if p.pgCtl, err = exec.LookPath("pg_ctl"); err != nil {
		found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/pg_ctl")
		if len(found) == 0 {
			return err
		}
		p.pgCtl = found[len(found)-1]
	}
	if p.dir, err = os.MkdirTemp("", "respiteriver"); err != nil {
		return err
	}
	if os.Geteuid() == 0 {
		owner, err := user.Lookup("nobody")
		if err != nil {
			return err
		}
		uid, _ := strconv.Atoi(owner.Uid)
		if err := os.Chown(p.dir, uid, -1); err != nil {
			return err
		}
	}
	if err := p.control("init", "-o", "--username=postgres --auth=trust --no-sync"); err != nil {
		return err
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	p.port = free.Addr().(*net.TCPAddr).Port
	free.Close()
	return p.control("start", "--wait", "--log=log", "-o",
		fmt.Sprintf("-h 127.0.0.1 -p %d -c unix_socket_directories= -c fsync=off", p.port))
}

func (p *postgresServer) stop() {
	if p.port != 0 {
		if err := p.control("stop", "--mode=immediate"); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
	}
	os.RemoveAll(p.dir)
}

func (p *postgresServer) control(args ...string) error {
	args = append([]string{p.pgCtl, "-D", filepath.Join(p.dir, "data")}, args...)
	if os.Geteuid() == 0 { // PostgreSQL refuses to run as root
		args = append([]string{"setpriv", "--reuid=nobody", "--regid=65534", "--clear-groups", "--"}, args...)
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = p.dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", cmd, err, out)
	}
	return nil
}
