package respiteriver

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

const (
	metadataKey = "respite"
	// formatVersion must rise with any new field: a release refuses what it does
	// not know, rather than run a job without a rule that it was given.
	formatVersion = 2

	maxSteps = 100
	maxStep  = 365 * 24 * time.Hour
)

// A record is what is stored in a job's metadata. Later releases must read it.
type record struct {
	Version      int       `json:"v"`
	LadderMS     []int64   `json:"ladder_ms,omitempty"`
	RetryUntil   time.Time `json:"retry_until,omitzero"`
	SafeToRerun  bool      `json:"safe_to_rerun,omitempty"`
	WaitingSince time.Time `json:"waiting_since,omitzero"`

	// Version 2 added these.
	Parked     hazard  `json:"parked,omitempty"`
	Writes     []write `json:"writes,omitempty"`
	Generation int     `json:"generation,omitempty"`
}

// versioned gives r the lowest version that has its fields, so that the workers
// of an earlier release can run every job that they understand.
func (r record) versioned() record {
	r.Version = 1
	if r.Parked != "" || len(r.Writes) > 0 || r.Generation != 0 {
		r.Version = 2
	}
	return r
}

// readRecord gives an empty record for a job that has none.
func readRecord(metadata []byte) (record, error) {
	var rec record
	stored := gjson.GetBytes(metadata, metadataKey)
	if stored.Type == gjson.Null {
		return rec, nil
	}
	if err := rec.decode(stored); err != nil {
		return record{}, fmt.Errorf("metadata key %q: %w", metadataKey, err)
	}
	return rec, nil
}

func (r *record) decode(stored gjson.Result) error {
	switch v := stored.Get("v"); {
	case v.Type != gjson.Number:
		return errors.New(`want an object with a format version, "v"; repair or remove it`)
	case v.Num < 1 || v.Num > formatVersion:
		return fmt.Errorf("format version %v is unknown to this release, which reads up to version %d; upgrade respiteriver", v.Num, formatVersion)
	}
	decoder := json.NewDecoder(strings.NewReader(stored.Raw))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(r)
	if err == nil {
		err = r.check()
	}
	if err != nil {
		return fmt.Errorf("%w; repair or remove it", err)
	}
	return nil
}

func (r record) check() error {
	if len(r.LadderMS) > maxSteps {
		return fmt.Errorf("the ladder has %d steps, over the limit of %d", len(r.LadderMS), maxSteps)
	}
	for i, ms := range r.LadderMS {
		if ms < 0 || ms > maxStep.Milliseconds() {
			return fmt.Errorf("step %d of the ladder, %d ms, is not between zero and a year", i+1, ms)
		}
	}
	for i, w := range r.Writes {
		if w.Key == "" || !slices.Contains(outcomes, w.Outcome) {
			return fmt.Errorf("write %d needs a key and a known outcome", i+1)
		}
	}
	return nil
}

// step is the ladder's wait after the given attempt. The last step repeats.
func (r record) step(attempt int) time.Duration {
	return time.Duration(r.LadderMS[min(max(attempt, 1), len(r.LadderMS))-1]) * time.Millisecond
}

func (r record) ladderLength() (sum time.Duration) {
	for i := range r.LadderMS {
		sum += r.step(i + 1)
	}
	return sum
}

func isObject(metadata []byte) bool { return gjson.ParseBytes(metadata).IsObject() }
