package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"time"

	"github.com/selfperf/selfperf/internal/history/detect"
	"github.com/selfperf/selfperf/internal/history/series"
	"github.com/selfperf/selfperf/internal/history/store"
	"github.com/selfperf/selfperf/internal/model"
)

// Reader answers questions about history. Any goroutine may use it. The zero value has none.
type Reader struct {
	view     store.View
	recorder *Recorder // nil for a folder that is only read
	service  string    // empty for all
	run      string    // likewise
}

// Open returns a reader of a folder, which it never changes.
func Open(dir string) (Reader, error) {
	abs, err := filepath.Abs(dir)
	if err != nil {
		return Reader{}, err
	}
	if _, err := os.ReadDir(abs); err != nil {
		return Reader{}, err
	}
	r := Reader{view: store.InFolder(abs).View()}
	runs, problems := r.view.Runs()
	incidents, more := r.view.Incidents()
	if len(runs)+len(incidents) == 0 {
		return Reader{}, cmp.Or(errors.Join(append(problems, more...)...),
			fmt.Errorf(`%s holds no history: give the folder that SELFPERF_HISTORY named, which has "runs" in it`, dir))
	}
	return r, nil
}

// OfRun returns a reader of one run.
func (r Reader) OfRun(id string) Reader {
	r.run = id
	return r
}

func (r Reader) wants(run string, resource map[string]string) bool {
	return (r.run == "" || r.run == run) && isOf(resource, r.service)
}

// runs takes a run under another name for an earlier build, unless it ran beside one under ours.
func (r Reader) runs() ([]*store.Run, []error) {
	runs, problems := r.view.Runs()
	var ours []store.Span
	for _, run := range runs {
		if run.Resource[serviceKey] == r.service && r.service != "" {
			ours = append(ours, run.Span())
		}
	}
	return slices.DeleteFunc(runs, func(run *store.Run) bool {
		span, name := run.Span(), run.Resource[serviceKey]
		beside := func(other store.Span) bool { return other.Overlaps(span.From, span.To) }
		return !r.wants(run.ID, run.Resource) || r.run == "" && name != r.service && slices.ContainsFunc(ours, beside)
	}), problems
}

// spanOf takes a zero time for no bound.
func spanOf(from, to time.Time) (store.Span, error) {
	if to.IsZero() {
		to = time.Unix(1<<33, 0)
	}
	if !from.Before(to) {
		return store.Span{}, fmt.Errorf("the window ends at %s, which is not after its start at %s", to.Format(time.RFC3339Nano), from.Format(time.RFC3339Nano))
	}
	return store.Span{From: from, To: to}, nil
}

// Timeline is the series of some runs.
type Timeline struct {
	Runs   []Run
	Events []string
	Notes  []string
}

// Run is one run with its series.
type Run struct {
	ID, Service, Version, Host string
	PID                        int
	store.Span
	Running, Crashed bool
	Points           []series.Point
}

// attempts is how often a question is asked again because a merge took a piece from under it.
const attempts = 4

// Timeline returns the runs that touch a window, each with about so many points at most.
func (r Reader) Timeline(from, to time.Time, points int) (t Timeline, err error) {
	span, err := spanOf(from, to)
	if err != nil {
		return t, err
	}
	for range attempts {
		var problems []error
		t, problems = r.timeline(span, points)
		for _, err := range problems {
			t.Notes = append(t.Notes, err.Error())
		}
		if !errors.Is(errors.Join(problems...), fs.ErrNotExist) {
			break
		}
	}
	if r.recorder != nil {
		if gap := r.recorder.Trouble(); gap != nil {
			t.Notes = append(t.Notes, "the folder takes no history now: "+gap.Why)
		}
	}
	return t, nil
}

func (r Reader) timeline(span store.Span, most int) (t Timeline, problems []error) {
	runs, problems := r.runs()
	_, more := r.view.Incidents()
	t.Events, problems = store.Events(runs), append(problems, more...)
	for _, run := range runs {
		whole := run.Span()
		if len(run.Pieces) == 0 {
			whole = store.Span{From: run.Began, To: run.Began}
		}
		if !span.Overlaps(whole.From, whole.To) {
			continue
		}
		points, lost := run.Points(span)
		for _, note := range run.Notes {
			t.Notes = append(t.Notes, "run "+run.ID+": "+note)
		}
		problems, t.Runs = append(problems, lost...), append(t.Runs, Run{
			ID: run.ID, Service: run.Resource[serviceKey], Version: run.Resource[versionKey], Host: run.Resource[hostKey], PID: run.PID,
			Span: whole, Running: run.Running, Crashed: run.Crashed, Points: series.Coarsen(points, most),
		})
	}
	return t, problems
}

// ErrNothing is the error of a question to which history has no answer.
var ErrNothing = errors.New("history has nothing")

// Window returns the profiles of some events in a window, or with none named of all.
func (r Reader) Window(ctx context.Context, from, to time.Time, events []string) (batch *model.Batch, err error) {
	span, err := spanOf(from, to)
	if err != nil {
		return nil, err
	}
	if r.recorder != nil && time.Since(span.To) < 5*time.Second {
		soon, cancel := context.WithTimeout(ctx, time.Second)
		_ = r.recorder.call(soon, r.recorder.catchUp) // or else the window ends a second earlier
		cancel()
	}
	for range attempts {
		if batch, err = r.window(ctx, span, events); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return batch, err
}

func (r Reader) window(ctx context.Context, span store.Span, events []string) (*model.Batch, error) {
	runs, problems := r.runs()
	known := store.Events(runs)
	if len(events) == 0 {
		events = known
	}
	batch := &model.Batch{}
	for _, event := range events {
		p, err := store.Window(ctx, runs, event, span)
		switch {
		case ctx.Err() != nil, errors.Is(err, fs.ErrNotExist):
			return nil, cmp.Or(ctx.Err(), err)
		case err != nil:
			problems = append(problems, err)
		case p != nil:
			batch.Profiles = append(batch.Profiles, p)
		}
	}
	var kept store.Span
	for _, run := range runs {
		if whole := run.Span(); len(run.Pieces) > 0 {
			if span.Overlaps(whole.From, whole.To) {
				batch.Resource = resourceOf(run.Resource, nil)
			}
			kept = store.Span{From: cmp.Or(kept.From, whole.From), To: whole.To}
		}
	}
	switch {
	case len(batch.Profiles) > 0:
		for _, err := range problems {
			batch.Profiles[0].Comments = append(batch.Profiles[0].Comments, err.Error())
		}
		return batch, nil
	case len(problems) > 0:
		return nil, errors.Join(problems...)
	case len(known) == 0:
		return nil, fmt.Errorf("%w yet", ErrNothing)
	}
	return nil, fmt.Errorf("%w of %q in that window: it has %q, from %s to %s", ErrNothing, events, known,
		kept.From.UTC().Format(time.RFC3339), kept.To.UTC().Format(time.RFC3339))
}

// Incidents returns the incidents, newest first. A crash that no later start has dealt with,
// as in the folder of a dead machine, is among them.
func (r Reader) Incidents() []store.Incident {
	all, _ := r.view.Incidents() // the timeline has the problems
	all = slices.DeleteFunc(all, func(in store.Incident) bool { return !r.wants(in.Run, in.Resource) })
	for _, run := range r.view.Unrecovered() {
		known := slices.ContainsFunc(all, func(in store.Incident) bool { return in.Run == run.ID && in.Kind == detect.Crash })
		if !known && r.wants(run.ID, run.Resource) {
			all = append(all, crashOf(run))
		}
	}
	slices.Reverse(all)
	sort.SliceStable(all, func(i, j int) bool { return all[i].End.After(all[j].End) })
	return all
}

// IncidentProfiles returns a batch for each part of an incident that it has.
func (r Reader) IncidentProfiles(id string) (map[string]*model.Batch, error) {
	all := r.Incidents()
	at := slices.IndexFunc(all, func(in store.Incident) bool { return in.ID == id })
	if at < 0 {
		return nil, fmt.Errorf("%w under the incident ID %q", ErrNothing, id)
	}
	in, parts := all[at], map[string]*model.Batch{}
	var problems []error
	for _, f := range in.Files {
		p, err := in.Read(f)
		if problems = append(problems, err); p == nil {
			continue
		}
		if parts[f.Part] == nil {
			parts[f.Part] = &model.Batch{Resource: resourceOf(in.Resource, nil)}
		}
		parts[f.Part].Profiles = append(parts[f.Part].Profiles, p)
	}
	err := errors.Join(problems...)
	for _, batch := range parts {
		if err != nil {
			batch.Profiles[0].Comments = append(batch.Profiles[0].Comments, oneLine(err.Error()))
		}
	}
	if len(parts) == 0 {
		return nil, cmp.Or(err, fmt.Errorf("%w for that incident but its summary", ErrNothing))
	}
	return parts, nil
}
