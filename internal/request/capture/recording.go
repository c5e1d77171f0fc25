package capture

import (
	"bytes"
	"slices"

	"github.com/selfperf/selfperf/internal/sample"
)

// Sizes in bytes, for the bounds on memory.
const (
	frameSize = 16
	stackSize = 40
	hitSize   = 40

	maxSpareBytes = 16 << 10 // a larger recording is not reused
	maxSpares     = 64
	lookBack      = 32 // stacks among which an equal one is sought
)

// recording is the samples of one request. As room runs out it sheds the times
// of samples, then their stacks. Its totals stay whole.
type recording struct {
	frames []sample.Frame
	tags   []byte
	stacks []stack
	hits   []hit
	lost   [Other]amount
}

type amount struct{ count, value int64 }

// stack is a distinct pair of frames and tags. Each run ends at the given
// index, and begins where that of the stack before ends.
type stack struct {
	framesEnd, tagsEnd int32
	untimed            amount // the samples that have no hit
	source             Source
	untagged           bool
}

type hit struct {
	amount
	time      int64
	goroutine uint64
	tid       int32
	stack     int32
}

func (r *recording) bytes() int {
	return cap(r.frames)*frameSize + cap(r.tags) + cap(r.stacks)*stackSize + cap(r.hits)*hitSize
}

// record adds s to the recording of w. The store's lock is held.
func (st *Store) record(w *Watch, source Source, s *sample.Stack) {
	taken := hit{amount: amount{s.Count, s.Value}, time: s.Time, goroutine: s.Goroutine, tid: s.TID}
	if s.Time != 0 && w.end != 0 && s.Time > w.end {
		return // of a goroutine that outlived the request
	}
	if source == Wall && s.Time != 0 {
		// A wall sample stands for the time before it, but not before the request.
		taken.value = max(0, min(taken.value, s.Time-w.start))
	}
	if w.recording == nil {
		w.recording = st.acquire()
	}
	r := w.recording
	before := r.bytes()
	room := min(maxRequestBytes-before, maxRecordedBytes-st.recorded)
	r.add(source, s, taken, room)
	st.recorded += r.bytes() - before
}

// add records a sample, and grows by no more than room.
func (r *recording) add(source Source, s *sample.Stack, taken hit, room int) {
	i := r.find(source, s)
	if i < 0 {
		if !grow(&r.frames, len(s.Frames), frameSize, &room) || !grow(&r.tags, len(s.Tags), 1, &room) ||
			!grow(&r.stacks, 1, stackSize, &room) {
			r.lost[source].add(taken.amount)
			return
		}
		i = len(r.stacks)
		r.frames, r.tags = append(r.frames, s.Frames...), append(r.tags, s.Tags...)
		r.stacks = append(r.stacks, stack{
			framesEnd: int32(len(r.frames)), tagsEnd: int32(len(r.tags)), source: source, untagged: s.Untagged,
		})
	}
	if s.Time == 0 || !grow(&r.hits, 1, hitSize, &room) {
		r.stacks[i].untimed.add(taken.amount)
		return
	}
	taken.stack = int32(i)
	r.hits = append(r.hits, taken)
}

func (a *amount) add(b amount) {
	a.count += b.count
	a.value += b.value
}

// grow makes space for n more elements of the given size, and takes it from room.
func grow[T any](s *[]T, n, size int, room *int) bool {
	if len(*s)+n <= cap(*s) {
		return true
	}
	want := max(len(*s)+n, cap(*s)+cap(*s)/2, 4)
	cost := (want - cap(*s)) * size
	if cost > *room {
		return false
	}
	*room -= cost
	*s = append(make([]T, 0, want), *s...)
	return true
}

func (r *recording) find(source Source, s *sample.Stack) int {
	for i := len(r.stacks) - 1; i >= max(0, len(r.stacks)-lookBack); i-- {
		frames, tags := r.contents(i)
		if r.stacks[i].source == source && slices.Equal(frames, s.Frames) && bytes.Equal(tags, s.Tags) {
			return i
		}
	}
	return -1
}

func (r *recording) contents(i int) ([]sample.Frame, sample.Tags) {
	var before stack
	if i > 0 {
		before = r.stacks[i-1]
	}
	return r.frames[before.framesEnd:r.stacks[i].framesEnd], r.tags[before.tagsEnd:r.stacks[i].tagsEnd]
}

// replay gives the samples of one source to add, in a record that it reuses.
func (r *recording) replay(source Source, add func(*sample.Stack)) {
	var s sample.Stack
	give := func(h hit) {
		if r.stacks[h.stack].source != source || h.amount == (amount{}) {
			return
		}
		s.Meta = sample.Meta{
			Time: h.time, Count: h.count, Value: h.value, Goroutine: h.goroutine, TID: h.tid,
			Untagged: r.stacks[h.stack].untagged,
		}
		s.Frames, s.Tags = r.contents(int(h.stack))
		add(&s)
	}
	for _, h := range r.hits {
		give(h)
	}
	for i := range r.stacks {
		give(hit{amount: r.stacks[i].untimed, stack: int32(i)})
	}
}

func (st *Store) acquire() *recording {
	n := len(st.spare)
	if n == 0 {
		return new(recording)
	}
	r := st.spare[n-1]
	st.spare[n-1], st.spare = nil, st.spare[:n-1]
	return r
}

func (st *Store) release(r *recording) {
	switch {
	case r == nil:
	case r.bytes() > maxSpareBytes || len(st.spare) == maxSpares:
		st.recorded -= r.bytes()
	default:
		*r = recording{frames: r.frames[:0], tags: r.tags[:0], stacks: r.stacks[:0], hits: r.hits[:0]}
		st.spare = append(st.spare, r)
	}
}
