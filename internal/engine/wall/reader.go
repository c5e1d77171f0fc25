package wall

import (
	"encoding/binary"

	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/request/trail"
	"github.com/selfperf/selfperf/internal/sample"
	"github.com/selfperf/selfperf/internal/stitch"
)

// maxGoStack is how much of a goroutine's stack is read. The rest is [truncated].
const maxGoStack = 64 << 10

// linkRegister is the DWARF number of arm64's. On amd64 it is not used.
const linkRegister = 30

// reader reads one goroutine at a time. The tags and frames that it returns are
// good until it next returns some.
type reader struct {
	Config
	goroutines *goruntime.Goroutines
	threads    *threads
	labels     goruntime.LabelReader
	states     [256]trail.State // by wait reason
	noStack    []sample.Frame

	stitcher *stitch.Stitcher
	out      sample.Stack
	links    []sample.Link
	raw      sample.Raw
	buf      []byte
	inner    []sample.Frame
}

func newReader(c Config, goroutines *goruntime.Goroutines) *reader {
	r := &reader{
		Config: c, goroutines: goroutines, threads: newThreads(),
		stitcher: stitch.New(stitch.Arch(), c.Code, c.Event.CallGraph, c.Event.MaxStack),
		noStack:  []sample.Frame{{Kind: sample.Unsampled}},
		buf:      make([]byte, max(maxGoStack, c.Event.StackSize+sample.RedZone)),
	}
	for reason := range r.states {
		r.states[reason] = stateOfReason(goroutines.Reason(uint8(reason)))
	}
	return r
}

func (r *reader) ownThread() int32 {
	tid, _ := r.goroutines.Thread(r.goroutines.Self())
	return tid
}

func (r *reader) state(g uint64, seen goruntime.Glance) (tid int32, state trail.State) {
	inC := false
	if seen.Status == goruntime.Running || seen.Status == goruntime.Syscall {
		tid, inC = r.goroutines.Thread(g)
	}
	return tid, r.stateIn(seen, inC)
}

func (r *reader) stateOf(l *goruntime.Look) trail.State { return r.stateIn(l.Glance, l.InC) }

func (r *reader) stateIn(seen goruntime.Glance, inC bool) trail.State {
	switch {
	case seen.Status == goruntime.Waiting:
		return r.states[seen.Reason]
	case seen.Status == goruntime.Runnable:
		return trail.Runnable
	case seen.Status == goruntime.Running:
		return trail.Running
	case inC:
		return trail.Cgo
	}
	return trail.Syscall
}

// leftOut reports whether a goroutine is the runtime's and waits for work, or is a lookout.
func (r *reader) leftOut(g uint64, state trail.State) bool {
	if state != trail.GC && state != trail.Other && state != trail.Syscall {
		return false
	}
	entry, ok := goruntime.FuncAt(r.goroutines.Entry(g))
	return ok && (state != trail.Syscall && ofRuntime(entry.Name()) || goruntime.IsLookout(entry))
}

func (r *reader) tags(g uint64) (tags sample.Tags, untagged bool) {
	r.goroutines.Labels(g, func(addr uint64) {
		var ok bool
		tags, ok = r.labels.Read(addr)
		untagged = !ok
	})
	return tags, untagged
}

// stack returns the Go frames of a goroutine that is still as it was seen.
func (r *reader) stack(g uint64, seen goruntime.Glance) ([]sample.Frame, bool) {
	p, ok := r.goroutines.Copy(g, seen, r.buf[:maxGoStack])
	if !ok {
		return nil, false
	}
	r.raw = sample.Raw{Go: sample.Goroutine{Lo: p.Lo, Hi: p.Hi, View: sample.View{Addr: p.StackAddr, Bytes: p.Stack}}}
	// The links lead past a call from C, whose frames are on a stack that we do not read.
	r.links = r.Layout.AppendLinks(r.links[:0], &r.raw.Go, p.FP, false, r.Event.MaxStack)
	r.raw.Go.Links = r.links
	r.raw.Regs.R[linkRegister] = p.LR
	return r.unwind(parkedAt(p.PC), p.SP), true
}

// stackOf returns the Go frames of a look that has a stack.
func (r *reader) stackOf(l *goruntime.Look) []sample.Frame {
	top := r.buf[:0]
	for _, word := range l.Top[:min(uint64(len(l.Top)), (l.Hi-l.SP)/8+1)] {
		top = binary.NativeEndian.AppendUint64(top, word)
	}
	r.raw = sample.Raw{Go: sample.Goroutine{Lo: l.Lo, Hi: l.Hi, View: sample.View{Addr: l.SP - 8, Bytes: top, Links: l.Links[:l.Depth]}}}
	r.raw.Regs.R[linkRegister] = l.LR
	return r.unwind(parkedAt(l.PC), l.SP)
}

// parkedAt takes the address where a goroutine will go on. The call is just before it, but one
// that has yet to start is at the first byte of its function.
func parkedAt(pc uint64) uint64 {
	if f, ok := goruntime.FuncAt(pc); ok && f.Entry() == pc {
		return pc
	}
	return pc - 1
}

func (r *reader) unwind(pc, sp uint64) []sample.Frame {
	r.raw.Time, r.raw.Probed, r.raw.HasRegs = clock.Monotonic(), true, true
	r.raw.Regs.PC, r.raw.Regs.R[stitch.Arch().SP()] = pc, sp
	r.stitcher.Stitch(&r.raw, &r.out)
	return r.out.Frames
}

// blocked returns the kernel and native frames of the thread that is in a call
// for a goroutine, or that it runs. If they may be better later, it says again.
func (r *reader) blocked(g uint64, seen goruntime.Glance, tid int32, state trail.State) (frames []sample.Frame, runs, again bool) {
	if r.threads.noRegisters != nil {
		return nil, false, false
	}
	if r.threads.looks == 0 {
		return nil, false, true
	}
	sp, pc, err := r.threads.registers(tid)
	if err != nil || pc == 0 {
		return nil, err == nil, true
	}
	r.inner, again = r.threads.appendKernel(r.inner[:0], tid)
	if state == trail.Cgo {
		r.inner = r.appendNative(r.inner, sp, pc)
	}
	if r.goroutines.Glance(g) != seen {
		return nil, false, true
	}
	return r.inner, false, again
}

// appendNative unwinds a thread's C stack. The kernel tells only two registers,
// so it ends in [truncated] at a function that needs another.
func (r *reader) appendNative(frames []sample.Frame, sp, pc uint64) []sample.Frame {
	n, from := 0, sp-sample.RedZone
	if r.Memory != nil {
		n, _ = r.Memory.ReadAt(r.buf[:r.Event.StackSize+sample.RedZone], int64(from))
	}
	r.raw = sample.Raw{System: sample.View{Addr: from, Bytes: r.buf[:n]}}
	for _, f := range r.unwind(pc, sp) {
		if f.Kind == sample.Go {
			return frames
		}
		if f.Kind == sample.Truncated {
			break
		}
		frames = append(frames, f)
	}
	return append(frames, sample.Frame{Kind: sample.Truncated})
}

// appendMarked appends frames. If they are those of a goroutine in C and lack the C
// frames, for whatever reason, it puts [truncated] in their place.
func appendMarked(dst, frames []sample.Frame, state trail.State) []sample.Frame {
	if state == trail.Cgo && len(frames) > 0 && frames[0].Kind == sample.Go {
		dst = append(dst, sample.Frame{Kind: sample.Truncated})
	}
	return append(dst, frames...)
}
