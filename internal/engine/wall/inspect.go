package wall

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/request/capture"
	"github.com/selfperf/selfperf/internal/request/trail"
	"github.com/selfperf/selfperf/internal/sample"
)

// inspector looks into the waits that go on, for what a look cannot tell: where a thread is
// blocked, and who is to blame.
type inspector struct {
	*follower
	holders holders
	waiting []*member

	// The search for users of a pool or a channel goes over all goroutines, so it is paced.
	nextSearch int64
	found      map[uint64][]trail.Suspect // in this search, by the address of either
	other      goruntime.Look
	words      []uint64
}

const (
	minWait      = 5 * time.Millisecond
	maxInspected = 64
	searchShare  = 0.01 // of a core
)

func (in *inspector) inspect() {
	now := clock.Monotonic()
	in.waiting = in.waiting[:0]
	for _, m := range in.members {
		interesting := m.stack == nil || m.state == trail.Lock || m.state == trail.Channel || m.seen.Status == goruntime.Syscall
		if interesting && m.seen.Status != goruntime.Running && m.watch.Ended() == 0 && now-m.since >= int64(minWait) {
			in.waiting = append(in.waiting, m)
		}
	}
	if len(in.waiting) > maxInspected {
		slices.SortFunc(in.waiting, func(a, b *member) int { return cmp.Compare(a.since, b.since) })
		in.waiting = in.waiting[:maxInspected]
	}
	in.reader.threads.newTick()
	search := now >= in.nextSearch
	for _, m := range in.waiting {
		if in.goroutines.Glance(m.g) != m.seen || m.watch.Sighting(m.sighting) == nil {
			continue
		}
		if m.stack == nil {
			in.goroutines.Look(m.g, m.seen, &in.look)
			in.look.Time = m.since
			in.stay(m, &in.look)
		}
		switch {
		case m.stack == nil:
		case m.seen.Status == goruntime.Syscall:
			in.lookBeneath(m)
		case m.state == trail.Lock && calls(m.stack.Frames, "sync.runtime_SemacquireRWMutex", "internal/sync.runtime_SemacquireMutex"):
			in.holders.note(m, in.goroutines)
		case m.state == trail.Channel && search:
			in.searchUsers(m)
		}
	}
	clear(in.waiting)
	if in.found != nil {
		in.found, in.nextSearch = nil, now+int64(float64(min(clock.Monotonic()-now, int64(5*time.Millisecond)))/searchShare)
	}
	in.holders.update(in.goroutines)
}

// lookBeneath gives a goroutine that is in C or in the kernel the frames in which its thread is blocked.
func (in *inspector) lookBeneath(m *member) {
	inner, runs, again := in.reader.blocked(m.g, m.seen, m.tid, m.state)
	if len(inner) == 0 && !runs && again {
		return
	}
	frames := appendMarked(nil, slices.Concat(inner, m.stack.Frames), m.state)
	if s := m.watch.Sighting(m.sighting); s.Stack == nil || !slices.Equal(s.Stack.Frames, frames) {
		in.extend(m)
		in.sight(m, s.Until+1, &trail.Stack{Frames: frames})
	}
}

// calls reports whether one of the innermost few frames is of a function with one of the prefixes.
func calls(frames []sample.Frame, prefixes ...string) bool {
	return slices.ContainsFunc(frames[:min(len(frames), 5)], func(frame sample.Frame) bool { return isOf(frame.Addr, prefixes...) })
}

func isOf(pc uint64, prefixes ...string) bool {
	f, ok := goruntime.FuncAt(pc)
	return ok && slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(f.Name(), prefix) })
}

// blame adds evidence to a member's present wait.
func blame(w *capture.Watch, sighting int, suspects []trail.Suspect) {
	s := w.Sighting(sighting)
	if s == nil {
		return
	}
	if s.Blame == nil {
		s.Blame = new(trail.Blame)
	}
	if len(suspects) == 0 {
		s.Blame.Add(trail.Suspect{Weight: 1})
	}
	for _, suspect := range suspects {
		suspect.Weight = 1 / float64(len(suspects))
		s.Blame.Add(suspect)
	}
}
