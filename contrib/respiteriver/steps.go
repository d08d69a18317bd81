package respiteriver

import (
	"encoding/json"
	"errors"
	"maps"
	"reflect"

	"github.com/riverqueue/river/rivertype"
	"github.com/tidwall/gjson"
)

// River's middleware for resumable steps runs outside all others, and has no API
// for a step's error or for undoing a step. So this file uses its state, which
// River's step functions look up in the worker's context.

// errCallFailed fails a step whose SDK may hide the failure.
var errCallFailed = errors.New("respiteriver: a call failed in this step")

// stepState points at the fields of River's state.
type stepState struct {
	active  *bool
	name    *string
	err     *error
	cursors *map[string]json.RawMessage
	pending *[]string // River refuses a transactional checkpoint unless this is empty
}

func isStepKey(key any) bool {
	t := reflect.TypeOf(key)
	return t != nil && t.Name() == "ResumableContextKey"
}

// stepStateOf returns nil if River's state is not as expected.
func stepStateOf(value any) *stepState {
	v := reflect.ValueOf(value)
	if v.Kind() != reflect.Pointer || v.Elem().Kind() != reflect.Struct {
		return nil
	}
	s := &stepState{
		active:  field[bool](v, "StepActive"),
		name:    field[string](v, "StepName"),
		err:     field[error](v, "Err"),
		cursors: field[map[string]json.RawMessage](v, "Cursors"),
		pending: field[[]string](v, "PendingCursorSteps"),
	}
	if s.active == nil || s.name == nil || s.err == nil || s.cursors == nil || s.pending == nil {
		return nil
	}
	return s
}

func field[T any](pointer reflect.Value, name string) *T {
	f := pointer.Elem().FieldByName(name)
	if !f.IsValid() {
		return nil
	}
	p, _ := f.Addr().Interface().(*T)
	return p
}

func storedCursors(job *rivertype.JobRow) string {
	return gjson.GetBytes(job.Metadata, "river:resumable_cursor").Raw
}

// A position counts the calls made inside steps, from 1. A call outside any step
// has position 0: every run makes it.
type position int

// progress follows which of a run's calls River will skip in the next.
type progress struct {
	state  *stepState // nil until the worker uses a step
	opaque bool       // it has, but this version of River keeps its state in another way
	calls  position
	saved  position // calls up to this one are behind a finished step or a cursor

	failed  bool
	pending []string  // as River had it before the failure
	rewind  *bookmark // set if the cursor moved after the failure
}

// A bookmark is the progress to go back to.
type bookmark struct {
	cursors      map[string]json.RawMessage
	calls, saved position
}

func (p *progress) inStep() bool { return p.state != nil && *p.state.active }

func (p *progress) step() string {
	if !p.inStep() {
		return ""
	}
	return *p.state.name
}

// count gives a call that has ended its position.
func (p *progress) count() position {
	if !p.inStep() {
		return 0
	}
	p.calls++
	return p.calls
}

func (p *progress) skips(call position) bool { return 0 < call && call <= p.saved }

// fail keeps River from marking the current step as done, or starting the next.
func (p *progress) fail() {
	if !p.inStep() || p.failed {
		return
	}
	p.failed = true
	p.pending = *p.state.pending
	*p.state.pending = []string{p.step()}
	*p.state.err = errCallFailed
}

// onLookup is told just before River starts a step or moves a cursor.
func (p *progress) onLookup(value any) {
	if p.state == nil {
		p.state = stepStateOf(value)
		p.opaque = p.state == nil
	}
	if p.failed && p.inStep() && p.rewind == nil {
		p.rewind = &bookmark{maps.Clone(*p.state.cursors), p.calls, p.saved}
	}
	if p.inStep() || p.state != nil && *p.state.err == nil {
		p.saved = p.calls
	}
}

// end returns the error of the step that failed, if it gave one.
func (p *progress) end() error {
	if p.state == nil {
		return nil
	}
	err := *p.state.err
	if err == nil {
		p.saved = p.calls
	}
	if p.failed {
		*p.state.pending = p.pending
	}
	if errors.Is(err, errCallFailed) {
		err = nil
	}
	if b := p.rewind; b != nil {
		// A step that moves its cursor and then stops with an error knows where to resume.
		moved := !reflect.DeepEqual(b.cursors, *p.state.cursors)
		if stopped := err != nil && p.calls == b.calls; !stopped || !moved {
			*p.state.cursors = b.cursors
			p.saved = b.saved
		}
	}
	return err
}
