package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/selfperf/selfperf/internal/history/piece"
	"github.com/selfperf/selfperf/internal/history/series"
	"github.com/selfperf/selfperf/internal/merge"
	"github.com/selfperf/selfperf/internal/model"
)

// View reads history, and changes nothing. Any goroutine may use it.
type View struct {
	disk   *Store
	writer *Writer
}

// View returns a view of a store that no process of ours need be writing.
func (s *Store) View() View { return View{disk: s} }

// View returns a view of the folder, and of all that is in memory.
func (w *Writer) View() View { return View{w.disk, w} }

// Runs lists the runs in the order in which they began, and says what is wrong with others.
func (v View) Runs() (runs []*Run, problems []error) {
	var own *Run
	if v.writer != nil {
		own = v.OwnRun()
	}
	if v.disk != nil {
		ids, err := v.disk.runIDs()
		problems = append(problems, err)
		for _, id := range ids {
			if own != nil && id == own.ID {
				runs, own = append(runs, own), nil
			} else if r, err := v.disk.runWithJournal(id, false); err != nil {
				problems = append(problems, err)
			} else {
				runs = append(runs, r)
			}
		}
	}
	if own != nil {
		runs = append(runs, own)
	}
	return runs, slices.DeleteFunc(problems, func(err error) bool { return err == nil })
}

// OwnRun lists the writer's run. It takes the open pieces first, so that none is missed as it is sealed.
func (v View) OwnRun() *Run {
	w, r := v.writer, &Run{}
	var open []Entry
	w.locked(func() { r.ID, r.RunInfo, r.Running, open = w.id, w.Info, !w.closed, w.open.entries(w.number) })
	for _, s := range []*Store{w.disk, w.memory} {
		if s == nil {
			continue
		}
		if stored, _ := s.run(r.ID); stored != nil { // the writer reports a folder that fails
			r.Pieces = append(r.Pieces, stored.Pieces...)
		}
	}
	r.Pieces = append(r.Pieces, open...)
	r.order()
	return r
}

// Incidents returns those that are stored, oldest first.
func (v View) Incidents() (all []Incident, problems []error) {
	if v.disk != nil {
		all, problems = v.disk.incidents()
	}
	if v.writer != nil {
		kept, _ := v.writer.memory.incidents()
		all = slices.DeleteFunc(all, func(in Incident) bool {
			return slices.ContainsFunc(kept, func(other Incident) bool { return other.ID == in.ID })
		})
		all = append(all, kept...)
	}
	return all, problems
}

// Profile reads the piece, and those of its slices that pass a test, or nil if none does.
func (e Entry) Profile(wanted func(piece.Slice) bool) (piece.Piece, *model.Profile, error) {
	p, err := e.Piece()
	if err != nil {
		return p, nil, err
	}
	profile, err := p.Profile(wanted)
	return p, profile, e.damaged(err)
}

// Span is a window of time.
type Span struct{ From, To time.Time }

// Overlaps reports whether some of the window lies between two times.
func (s Span) Overlaps(start, end time.Time) bool { return start.Before(s.To) && end.After(s.From) }

// holdsMiddle gives each slice to one of two windows that touch.
func (s Span) holdsMiddle(slice piece.Slice) bool {
	middle := slice.Start.Add(slice.Duration / 2)
	return !middle.Before(s.From) && middle.Before(s.To)
}

// Span returns when the run began and ended, as far as history has it.
func (r *Run) Span() (s Span) {
	for i, e := range r.Pieces {
		if i == 0 || e.Start.Before(s.From) {
			s.From = e.Start
		}
		if e.End().After(s.To) {
			s.To = e.End()
		}
	}
	return s
}

// Events returns the events of which the runs have profiles, CPU time first.
func Events(runs []*Run) []string {
	set := map[string]bool{}
	for _, r := range runs {
		for _, e := range r.Pieces {
			set[e.Event] = true
		}
	}
	var events []string
	if set[CPU] {
		events = append(events, CPU)
	}
	delete(set, CPU)
	delete(set, seriesOnly)
	return append(events, slices.Sorted(maps.Keys(set))...)
}

// Points returns the series of a run in a window, and what could not be read.
func (r *Run) Points(s Span) (points []series.Point, problems []error) {
	for _, e := range r.Pieces {
		if !e.HasSeries() || !s.Overlaps(e.Start.Add(-series.ClockStep), e.End().Add(series.ClockStep)) {
			continue
		}
		p, err := e.Header()
		if err != nil {
			problems = append(problems, err)
		}
		for _, point := range p.Points {
			if s.Overlaps(point.Start, point.End()) {
				points = append(points, point)
			}
		}
	}
	return points, problems
}

// mostWindowSamples bounds the memory that a long window takes.
const mostWindowSamples = 50_000

// Window returns the profile of an event in a window, or nil. It is made of whole slices, and
// its own times say which. For a level it is the last that was taken by the window's end. What
// could not be read is named in its comments; if nothing could, that is the error.
func Window(ctx context.Context, runs []*Run, event string, s Span) (*model.Profile, error) {
	var entries []Entry
	var level *Entry
	for _, r := range runs {
		whole := r.Span()
		for _, e := range r.Pieces {
			switch {
			case e.Event != event:
			case e.Duration > 0 && s.Overlaps(e.Start, e.End()):
				entries = append(entries, e)
			case e.Duration == 0 && !e.Start.After(s.To) && !whole.To.Before(s.From) && (level == nil || !e.Start.Before(level.Start)):
				level = &e
			}
		}
	}
	if level != nil {
		_, p, err := level.Profile(piece.All)
		return p, err
	}
	p, err := sum(ctx, entries, s.holdsMiddle)
	if p == nil && err == nil { // the window is less than half a slice
		return sum(ctx, entries, func(slice piece.Slice) bool { return s.Overlaps(slice.Start, slice.Start.Add(slice.Duration)) })
	}
	return p, err
}

func sum(ctx context.Context, entries []Entry, wanted func(piece.Slice) bool) (*model.Profile, error) {
	var m merge.Merger
	var problems []error
	var first model.ValueType
	for _, e := range entries {
		_, p, err := e.Profile(wanted)
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case errors.Is(err, fs.ErrNotExist):
			return nil, err
		case err != nil:
			problems = append(problems, err)
		case p == nil:
		case first.Name != "" && p.ValueType != first:
			problems = append(problems, fmt.Errorf("%s counts something else, and is left out", e.name()))
		default:
			first = p.ValueType
			m.Add(p)
			m.Limit(mostWindowSamples)
		}
	}
	p := m.Profile()
	if p == nil {
		return nil, errors.Join(problems...)
	}
	for _, err := range problems[:min(len(problems), 8)] {
		p.Comments = append(p.Comments, err.Error())
	}
	return p, nil
}
