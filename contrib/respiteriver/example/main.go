// Command example syncs contacts to a flaky local CRM through River, on SQLite.
// It needs no server: go run ./contrib/respiteriver/example
package main

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/riverqueue/river/rivertype"
	_ "modernc.org/sqlite"

	"github.com/respite/respite"
	"github.com/respite/respite/contrib/respiteriver"
)

const contacts = 30

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	err := run(ctx, os.Stdout)
	cancel()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) (err error) {
	dir, err := os.MkdirTemp("", "respiteriver")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	db, err := sql.Open("sqlite", filepath.Join(dir, "river.db"))
	if err != nil {
		return err
	}
	defer db.Close()
	db.SetMaxOpenConns(1) // SQLite takes one writer at a time
	driver := riversqlite.New(db)

	quiet := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: quiet})
	if err != nil {
		return err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return err
	}

	crm := newCRM()
	server := httptest.NewServer(crm)
	defer server.Close()

	workers := river.NewWorkers()
	river.AddWorker(workers, &syncWorker{crm: server.URL, client: &http.Client{Transport: respite.MustNew(nil)}})
	client, err := river.NewClient(driver, &river.Config{
		Middleware:        []rivertype.Middleware{&respiteriver.Middleware{}},
		Workers:           workers,
		Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 4}},
		FetchCooldown:     5 * time.Millisecond,
		FetchPollInterval: 100 * time.Millisecond,
		Logger:            quiet,
	})
	if err != nil {
		return err
	}
	events, unsubscribe := client.Subscribe(river.EventKindJobCompleted, river.EventKindJobSnoozed,
		river.EventKindJobCancelled, river.EventKindJobFailed)
	defer unsubscribe()

	if err := dispatch(ctx, client); err != nil {
		return err
	}
	if err := client.Start(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, client.Stop(context.WithoutCancel(ctx))) }()
	return report(ctx, out, events, crm)
}

// dispatch queues a job for each contact, each with a ladder of its own.
func dispatch(ctx context.Context, client *river.Client[*sql.Tx]) error {
	plan := respiteriver.Plan{
		Backoff:    respite.Exponential(200*time.Millisecond, 2*time.Second),
		Steps:      5,
		RetryUntil: time.Now().Add(time.Hour),
		Window:     time.Second,
	}
	var batch []river.InsertManyParams
	for id := range contacts {
		opts, err := plan.InsertOpts(&river.InsertOpts{MaxAttempts: 10})
		if err != nil {
			return err
		}
		batch = append(batch, river.InsertManyParams{Args: contact(id), InsertOpts: opts})
	}
	_, err := client.InsertMany(ctx, batch)
	return err
}
