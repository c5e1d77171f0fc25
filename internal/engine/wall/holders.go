package wall

import (
	"slices"
	"time"

	"github.com/selfperf/selfperf/internal/engine/goprof"
	"github.com/selfperf/selfperf/internal/engine/mutexrate"
	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/request/capture"
	"github.com/selfperf/selfperf/internal/request/trail"
)

// holders finds who held the mutexes that requests wait for.
//
// A mutex has no owner, but the runtime's mutex profile has the stack that unlocks it, with the
// time for which others have waited. While a request is seen waiting, every such unlock is
// recorded. So the holder is among the records that grow by about the length of the wait as it
// ends. The records name no lock: if several fit, the holder is only likely, or unknown.
type holders struct {
	release func() // of the fraction; nil while nothing is recorded
	waits   map[waitKey]*lockWait

	records goruntime.Records
	totals  []int64 // of each record, in cycles
	gains   []gain  // in the last interval
	readAt  int64
	decoder goprof.Decoder
	stacks  trail.Stacks
}

type waitKey struct {
	g    uint64
	seen goruntime.Glance
}

type lockWait struct {
	watch     *capture.Watch
	sighting  int
	semaphore uint64
	since     int64  // it began no later
	until     int64  // it was still going on then
	first     bool   // it was next in line then
	over      bool   // the runtime may be about to record the unlock
	earlier   []gain // that fitted while it went on
	last      []gain // that fit its end
}

// gain is what one record has grown by in an interval.
type gain struct {
	place int
	stack []uintptr
	time  time.Duration
	rise  time.Duration // beyond what the record gained in the interval before
}

// note says that a member is waiting for a mutex.
func (h *holders) note(m *member, gs *goruntime.Goroutines) {
	key := waitKey{m.g, m.seen}
	semaphore, timed, _ := gs.Semaphore(m.g)
	if h.waits[key] != nil || !timed {
		return
	}
	if h.release == nil {
		h.release, h.waits = mutexrate.Request(1), map[waitKey]*lockWait{}
		h.read()
		h.gains = nil
	}
	if gs.Glance(m.g) == m.seen { // so its unlock is yet to be recorded
		h.waits[key] = &lockWait{watch: m.watch, sighting: m.sighting, semaphore: semaphore, since: m.since, until: clock.Monotonic()}
	}
}

func (h *holders) stop() {
	if h.release != nil {
		h.release()
	}
	*h = holders{}
}

func (h *holders) read() {
	now, before := clock.Monotonic(), h.gains
	h.gains = nil
	perCycle := float64(time.Second) / float64(goruntime.CyclesPerSecond())
	h.records.Read(goruntime.MutexRecords, func(place int, r goruntime.Record) {
		if place == len(h.totals) {
			h.totals = append(h.totals, 0)
		}
		g := gain{place: place, stack: r.Stack, time: time.Duration(float64(r.Size-h.totals[place]) * perCycle)}
		if h.totals[place] = r.Size; g.time < minWait/2 {
			return
		}
		if g.rise = g.time; len(before) > 0 {
			if at, ok := slices.BinarySearchFunc(before, place, func(g gain, place int) int { return g.place - place }); ok {
				g.rise -= 2 * before[at].time
			}
		}
		h.gains = append(h.gains, g)
	})
	h.readAt = now
}

// update follows the waits, and judges those that have ended.
func (h *holders) update(gs *goruntime.Goroutines) {
	if h.release == nil {
		return
	}
	h.read()
	for key, w := range h.waits {
		ended := w.over || gs.Glance(key.g) != key.seen
		fits := slices.DeleteFunc(slices.Clone(h.gains), func(g gain) bool { return g.time < time.Duration(w.until-w.since)*4/5 })
		if !ended {
			_, _, w.first = gs.Semaphore(key.g)
			w.earlier, w.until = appendNew(w.earlier, fits), h.readAt
			continue
		}
		// The runtime records an unlock before it wakes the waiter, but that may have been since the read.
		if w.last = appendNew(w.last, fits); w.over {
			h.judge(w)
			delete(h.waits, key)
		}
		w.over = true
	}
	if len(h.waits) == 0 {
		h.release()
		h.release = nil
	}
}

func appendNew(list, gains []gain) []gain {
	const most = 16
	for _, g := range gains {
		if len(list) < most && !slices.ContainsFunc(list, func(old gain) bool { return old.place == g.place }) {
			list = append(list, g)
		}
	}
	return list
}

func (h *holders) judge(w *lockWait) {
	// For one that was not next in line, the long hold may have ended earlier.
	candidates := w.last
	if !w.first {
		candidates = appendNew(slices.Clone(w.last), w.earlier)
	}
	proven := true
	narrow := func(keep func(gain) bool) {
		if kept := slices.DeleteFunc(slices.Clone(candidates), func(g gain) bool { return !keep(g) }); len(candidates) > 1 && len(kept) > 0 {
			candidates = kept
		}
	}
	narrow(func(g gain) bool { return usesLock(g.stack, w.semaphore) })
	if len(candidates) > 1 {
		// A lock that is contended all the time fits any wait, and says nothing of this one.
		proven = false
		narrow(func(g gain) bool { return g.rise >= time.Duration(w.until-w.since)/2 })
	}
	var suspects []trail.Suspect
	for _, g := range candidates {
		stack := h.decoder.Decode(g.stack)
		suspects = append(suspects, trail.Suspect{Stack: h.stacks.Share(stack.Frames), Tags: slices.Clone(stack.Tags), Proven: proven})
	}
	if len(suspects) > 2 {
		suspects = nil
	}
	blame(w.watch, w.sighting, suspects)
}

// usesLock reports whether one of the innermost functions of a stack has the address of the global
// Mutex or RWMutex that a semaphore is part of.
func usesLock(stack []uintptr, semaphore uint64) bool {
	return slices.ContainsFunc(stack[:min(len(stack), 4)], func(pc uintptr) bool {
		return goruntime.Refers(uint64(pc-1), semaphore-12, semaphore)
	})
}
