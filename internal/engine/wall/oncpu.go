package wall

import (
	"bytes"
	"slices"
	"time"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/request/trail"
	"github.com/selfperf/selfperf/internal/sample"
)

const (
	// reach is how far in time a CPU sample may be from the tick that it serves.
	reach     = int64(100 * time.Millisecond)
	maxRecent = 1024
	// kernelTick is the longest that a CPU timer is late.
	kernelTick = int64(10 * time.Millisecond)
)

// onCPU gives the time of running goroutines the stacks of their CPU samples.
type onCPU struct {
	recent []sample.Stack // a ring, which grows while its oldest is within reach
	next   int
	// ownThread is the latest sample of the reader's thread, found once in a tick.
	ownThread struct {
		asOf      int64
		goroutine uint64
	}

	// pending[:count] wait for their samples, oldest first. The rest lend their buffers.
	pending []pending
	count   int
	marked  []sample.Frame // a spare buffer
}

// pending is one tick of a goroutine that was on a CPU.
type pending struct {
	sample.Stack // Frames is the Go stack of a call to C or the kernel, or empty
	state        trail.State
}

func (o *onCPU) observe(s *sample.Stack) {
	if s.Goroutine == 0 || s.Time == 0 || s.Untagged {
		return
	}
	if len(o.recent) == 0 || (len(o.recent) < maxRecent && s.Time-o.recent[o.next].Time < reach+int64(Lag)) {
		o.recent = append(o.recent, sample.Stack{})
		copy(o.recent[o.next+1:], o.recent[o.next:])
		o.recent[o.next] = sample.Stack{}
	}
	copyStack(&o.recent[o.next], s.Meta, s.Frames)
	o.next = (o.next + 1) % len(o.recent)
}

func copyStack(dst *sample.Stack, meta sample.Meta, frames []sample.Frame) {
	meta.Tags = append(dst.Tags[:0], meta.Tags...)
	dst.Meta, dst.Frames = meta, append(dst.Frames[:0], frames...)
}

// displaced says whether a goroutine is runnable only because the reader has
// taken its processor: whether it has the latest sample of the reader's thread.
// Otherwise a program that keeps every processor busy would seem to lack one.
func (o *onCPU) displaced(goroutine uint64, tid int32, now int64) bool {
	if own := &o.ownThread; own.asOf != now {
		own.asOf, own.goroutine = now, 0
		var latest int64
		for i := range o.recent {
			s := &o.recent[i]
			if s.TID == tid && s.Time > latest && now-s.Time < s.Value+kernelTick {
				latest, own.goroutine = s.Time, s.Goroutine
			}
		}
	}
	return o.ownThread.goroutine == goroutine
}

// await keeps a tick until the samples around it have come.
//
//go:noinline
func (o *onCPU) await(meta sample.Meta, state trail.State, callers []sample.Frame) {
	if o.count == len(o.pending) {
		o.pending = append(o.pending, pending{})
	}
	copyStack(&o.pending[o.count].Stack, meta, callers)
	o.pending[o.count].state = state
	o.count++
}

func (o *onCPU) waiting() bool { return o.count > 0 }

// resolve hands over the ticks up to the given time.
func (o *onCPU) resolve(until int64, sink engine.Sink) {
	done := 0
	for ; done < o.count && o.pending[done].Time <= until; done++ {
		p := &o.pending[done]
		if cpu := o.nearest(p); cpu != nil {
			p.Frames = append(p.Frames[:0], cpu.Frames...)
		} else if len(p.Frames) == 0 {
			p.Frames = append(p.Frames, sample.Frame{Kind: sample.Unsampled})
		} else {
			o.marked = appendMarked(o.marked[:0], p.Frames, p.state)
			p.Frames, o.marked = o.marked, p.Frames
		}
		tags := appendState(p.Tags, p.state)
		p.Tags = tags
		sink.Stack(&p.Stack)
		p.Tags = tags // the sink may have pointed it at a buffer of its own
	}
	for i := done; i < o.count; i++ {
		o.pending[i-done], o.pending[i] = o.pending[i], o.pending[i-done]
	}
	o.count -= done
}

// nearest returns the sample that is closest in time among those of the same
// goroutine, with the same tags, and in the same call if it is in one.
func (o *onCPU) nearest(p *pending) (best *sample.Stack) {
	distance := reach
	for i := range o.recent {
		s := &o.recent[i]
		if s.Goroutine != p.Goroutine {
			continue
		}
		if d := max(s.Time-p.Time, p.Time-s.Time); d < distance && bytes.Equal(s.Tags, p.Tags) && p.fits(s.Frames) {
			best, distance = s, d
		}
	}
	return best
}

// fits says whether a CPU sample can have been taken in the state of p.
func (p *pending) fits(frames []sample.Frame) bool {
	if len(p.Frames) == 0 {
		return len(frames) > 0 && !inC(frames)
	}
	// The function that makes the call has gone on since it noted its address.
	callers := p.Frames[1:]
	return len(frames) > len(callers) && slices.Equal(frames[len(frames)-len(callers):], callers)
}

// inC says whether the innermost Go code of a stack has called C.
func inC(frames []sample.Frame) bool {
	for _, frame := range frames {
		if frame.Kind == sample.Go {
			f, ok := goruntime.FuncAt(frame.Addr)
			return ok && (f.Name() == "runtime.cgocall" || f.Name() == "runtime.asmcgocall")
		}
	}
	return false
}
