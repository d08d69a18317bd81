// Package respiteriver hands a respite transport's waits to the River job queue,
// so that no worker sleeps through a backoff or an outage.
//
//	config.Middleware = append(config.Middleware, &respiteriver.Middleware{})
//
// Workers pass their context to their HTTP calls, and need no other change.
// A [Plan] gives a job its own ladder, retry-until time or start. [Parked] lists
// the jobs that were set aside because another run could repeat a write.
package respiteriver
