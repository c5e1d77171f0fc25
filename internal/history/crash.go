package history

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/selfperf/selfperf/internal/history/detect"
	"github.com/selfperf/selfperf/internal/history/series"
	"github.com/selfperf/selfperf/internal/history/store"
)

// recoverCrashes makes an incident of each run of this service that ended without Stop.
func (r *Recorder) recoverCrashes() {
	service := r.writer.Info.Resource[serviceKey]
	r.writer.Recover(func(run *store.Run) bool { return isOf(run.Resource, service) }, func(run *store.Run) error {
		if r.recovered[run.ID] { // but the folder did not take it
			return r.writer.AddIncident(crashOf(run))
		}
		if r.recovered == nil {
			r.recovered = map[string]bool{}
		}
		err := r.report(crashOf(run))
		if err != nil {
			r.recovered[run.ID] = true
		}
		return err
	})
}

// crashOf returns the incident of a run that ended without Stop.
func crashOf(run *store.Run) store.Incident {
	span := run.Span()
	if len(run.Pieces) == 0 {
		span = store.Span{From: run.Began, To: run.Began}
	}
	// Not the latest time, but that of the last piece: the clock may have stepped back.
	for _, e := range run.Pieces {
		if e.Duration > 0 && e.HasSeries() {
			span.To = e.End()
		}
	}
	points, problems := run.Points(store.Span{From: span.To.Add(-5 * time.Minute), To: span.To.Add(time.Second)})
	last, calm := series.Point{}, series.Point{}
	if len(points) > 0 {
		last = points[len(points)-1]
		calm = slices.MinFunc(points, func(a, b series.Point) int { return cmp.Compare(a.Resident, b.Resident) })
	}
	grew := last.Resident >= 2*calm.Resident && last.Resident >= calm.Resident+64<<20
	full := last.MemoryLimit > 0 && last.Resident >= last.MemoryLimit/3*2

	start := span.To.Add(-duringLength)
	if grew && calm.End().Before(start) {
		start = calm.End()
	}
	if start.Before(span.From) {
		start = span.From
	}

	d := newDraft(run, 0, detect.Crash, start, span.To)
	d.Notes = slices.Clone(run.Notes)
	for _, err := range problems {
		d.note("%v", err)
	}
	d.Event, d.Summary = store.CPU, "the process ended without Stop"
	if len(points) == 0 {
		d.Summary += ", and left no second of history"
		return d.Incident
	}
	d.addCPU()
	d.addLevel(heapEvent, nil)
	d.addLevel(goroutineEvent, nil)
	d.Summary += fmt.Sprintf(" after %v", span.To.Sub(run.Began).Round(time.Second))
	if grew || full {
		d.Summary += "; resident memory " + describeMemory(calm, last, grew)
		d.explainMemory(calm, last)
		return d.Incident
	}
	end := series.Sum(points[max(0, len(points)-3):])
	d.Summary += fmt.Sprintf(", using %.1f cores and %s", end.Cores(), detect.Size(last.Resident))
	_ = d.blame(store.CPU, true, 0, "of the last rise in CPU time is") || d.blame(store.CPU, false, 0, "of its last CPU time is")
	return d.Incident
}

func describeMemory(calm, last series.Point, grew bool) string {
	text := "was " + detect.Size(last.Resident)
	if grew {
		text = fmt.Sprintf("had risen from %s to %s", detect.Size(calm.Resident), detect.Size(last.Resident))
	}
	if last.MemoryLimit > 0 {
		text += ", with a limit of " + detect.Size(last.MemoryLimit)
	}
	return text
}
