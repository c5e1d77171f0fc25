package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/selfperf/selfperf/internal/history/detect"
	"github.com/selfperf/selfperf/internal/history/series"
	"github.com/selfperf/selfperf/internal/history/store"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/session"
)

const (
	// An incident that does not say when it began takes this much CPU time for "during",
	// and none takes more.
	duringLength = 10 * time.Second
	beforeLength = 30 * time.Second
)

// draft is an incident that is being put together.
type draft struct {
	store.Incident
	run *store.Run
}

func newDraft(run *store.Run, number int, kind string, start, end time.Time) *draft {
	d := &draft{store.Incident{Run: run.ID, Number: number, Kind: kind, Start: start.Round(0), End: end.Round(0), Resource: run.Resource}, run}
	d.SetID()
	return d
}

//go:noinline
func (d *draft) add(part string, p *model.Profile) {
	if p != nil {
		d.Files = append(d.Files, store.File{Event: p.Event, Part: part, Profile: p})
	}
}

//go:noinline
func (d *draft) profile(event, part string) *model.Profile {
	if at := slices.IndexFunc(d.Files, func(f store.File) bool { return f.Event == event && f.Part == part }); at >= 0 {
		return d.Files[at].Profile
	}
	return nil
}

//go:noinline
func (d *draft) note(format string, args ...any) {
	d.Notes = append(d.Notes, fmt.Sprintf(format, args...))
}

func (d *draft) window(event string, from, to time.Time) *model.Profile {
	p, err := store.Window(context.Background(), []*store.Run{d.run}, event, store.Span{From: from, To: to})
	if err != nil {
		d.note("%v", err)
	}
	return p
}

// addCPU adds the last seconds, and what came before the incident began.
func (d *draft) addCPU() {
	from := d.Start
	if from.Before(d.End.Add(-duringLength)) {
		from = d.End.Add(-duringLength)
	}
	during := d.window(store.CPU, from, d.End.Add(time.Second))
	if d.add(store.During, during); during == nil {
		d.note("there is no cpu profile: CPU time was not sampled then")
		return
	}
	// With a second to spare: a jump may have begun late in the one before.
	to := d.Start.Add(-time.Second)
	if before := d.window(store.CPU, to.Add(-beforeLength), to); before != nil && before.Start.Before(during.Start) {
		d.add(store.Before, before)
	}
}

// addLevel adds a level as it is now, or else the last that history has, and one from before:
// the last from before the incident, or the first of all.
func (d *draft) addLevel(event string, now *model.Profile) {
	var taken []time.Time
	for _, e := range d.run.Pieces {
		if e.Event == event {
			taken = append(taken, e.Start)
		}
	}
	at := func(t time.Time) *model.Profile { return d.window(event, time.Time{}, t) }
	if n := len(taken); now == nil && n > 0 {
		now, taken = at(taken[n-1]), taken[:n-1]
		if now != nil && d.End.Sub(now.Start) > duringLength {
			d.note("the %s profile is from %v earlier", event, d.End.Sub(now.Start).Round(time.Second))
		}
	}
	if d.add(store.During, now); len(taken) > 0 {
		before := taken[0]
		for _, t := range taken {
			if !t.After(d.Start) {
				before = t
			}
		}
		d.add(store.Before, at(before))
	}
}

// take makes an incident of a finding, and reports it.
func (r *Recorder) take(f detect.Finding) store.Incident {
	r.catchUp()
	r.incidents++
	d := newDraft(r.writer.View().OwnRun(), r.incidents, f.Kind, f.Since, time.Now())
	d.addCPU()
	for _, event := range []string{heapEvent, goroutineEvent} {
		now, err := r.snapshot(event)
		if err != nil {
			d.note("no %s profile was taken: %v", event, err)
		}
		d.addLevel(event, now)
	}
	r.addRecording(d)
	if proven := d.explain(f, r.last.Point); !proven {
		r.unproven = &unproven{finding: f, incident: d.Incident, at: r.last.Point}
		r.unproven.incident.Files = withoutProfiles(d.Files)
	}
	_ = r.report(d.Incident) // Trouble tells of a folder that fails
	return d.Incident
}

func (r *Recorder) addRecording(d *draft) {
	if now := r.last; now.MemoryLimit > 0 && now.MemoryLimit-now.GroupMemory < 4*leastHeadroom && r.HasRecorder {
		d.note("the flight recorder was not read, for lack of memory")
		return
	}
	batch, err := r.session.Snapshot()
	if err != nil {
		if !errors.Is(err, session.ErrNoRecorder) {
			d.note("the flight recorder was not read: %v", err)
		}
		return
	}
	for _, p := range batch.Profiles {
		d.add(store.Recorder, p)
	}
}

func withoutProfiles(files []store.File) []store.File {
	files = slices.Clone(files)
	for i := range files {
		files[i].Profile = nil
	}
	return files
}

// report stores, logs and exports an incident. It fails if the folder does not take it.
func (r *Recorder) report(in store.Incident) error {
	err := r.writer.AddIncident(in)
	r.Logger.Warn("selfperf: incident: "+in.Summary, "id", in.ID)
	if batch := exported(in, r.session.Resource()); len(batch.Profiles) > 0 {
		r.Export(batch)
	}
	return err
}

// unproven is an incident of memory whose heap profile did not show the growth yet. The runtime
// publishes an allocation two collections later, and forcing those could raise the heap's peak.
type unproven struct {
	finding  detect.Finding
	incident store.Incident
	at       series.Point
	cycles   int64 // since
}

func (u *unproven) isDue(now series.Reading) bool {
	u.cycles += now.GCCycles
	return u.cycles >= 2
}

// prove completes that incident with a new heap profile, if that names a culprit.
func (r *Recorder) prove() {
	u := r.unproven
	r.unproven = nil
	d := &draft{u.incident, r.writer.View().OwnRun()}
	now, err := r.snapshot(heapEvent)
	if err != nil {
		return
	}
	others := slices.DeleteFunc(d.Files, func(f store.File) bool { return f.Event == heapEvent })
	d.Files = nil
	d.addLevel(heapEvent, now)
	if d.explain(u.finding, u.at) {
		d.note("the heap profile was taken %v later, once the runtime had published the growth", time.Since(d.End).Round(time.Second))
		d.Files = append(others, d.Files...)
		_ = r.report(d.Incident)
	}
}

// ErrTooOften is the error of an incident that is declared too soon after others.
var ErrTooOften = fmt.Errorf("too many incidents were declared: %d can be at once, and then one every %v", detect.Burst, detect.Pace)

// Declare takes an incident now.
func (r *Recorder) Declare(ctx context.Context, text string) (store.Incident, error) {
	type result struct {
		incident store.Incident
		err      error
	}
	done := make(chan result, 1)
	err := r.call(ctx, func() {
		switch {
		case r.session.Paused():
			done <- result{err: session.ErrPaused}
		case !r.detector.Allow(detect.Declared):
			done <- result{err: ErrTooOften}
		default:
			done <- result{incident: r.take(detect.Finding{Kind: detect.Declared, Change: text, Since: time.Now().Add(-duringLength)})}
		}
	})
	if err != nil {
		return store.Incident{}, err
	}
	if len(done) == 0 {
		return store.Incident{}, errors.New("the incident could not be taken; Status says why")
	}
	got := <-done
	return got.incident, got.err
}

// oneLine makes text from users fit for a summary.
func oneLine(text string) string {
	const most = 300
	text = strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
	if len(text) > most {
		text = text[:most] + "…"
	}
	return strings.ToValidUTF8(text, "")
}
