package main

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/riverqueue/river"
)

type syncArgs struct {
	ID    int    `json:"id"`
	Email string `json:"email"`
}

func (syncArgs) Kind() string { return "sync_contact" }

func contact(id int) syncArgs {
	if id == 13 {
		return syncArgs{ID: id, Email: "not an address"}
	}
	return syncArgs{ID: id, Email: fmt.Sprintf("contact%d@example.com", id)}
}

// A syncWorker knows nothing of retries. It only passes its context on.
type syncWorker struct {
	river.WorkerDefaults[syncArgs]
	crm    string
	client *http.Client
}

func (w *syncWorker) Work(ctx context.Context, job *river.Job[syncArgs]) error {
	url := fmt.Sprintf("%s/contacts/%d", w.crm, job.Args.ID)
	req, err := http.NewRequestWithContext(ctx, http.MethodPut, url, strings.NewReader(job.Args.Email))
	if err != nil {
		return err
	}
	resp, err := w.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusOK {
		return nil
	}
	err = fmt.Errorf("contact %d: %s", job.Args.ID, resp.Status)
	if resp.StatusCode == http.StatusUnprocessableEntity {
		return river.JobCancel(err) // no retry will mend the address
	}
	return err
}
