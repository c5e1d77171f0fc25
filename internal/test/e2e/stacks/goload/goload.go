// Package goload is Go work with hard stacks. Each step takes about a millisecond, and
// tells a [Witness] where it does that work.
//
// Nothing here is instrumented by the race detector, in whose code stacks may be cut.
package goload

import (
	"bytes"
	"crypto/md5"
	"crypto/rand"
	"crypto/sha512"
	"iter"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/selfperf/selfperf/internal/test/e2e/load"
)

// Witness holds a stack as the runtime sees it.
type Witness struct {
	pcs []uintptr
	a   []byte
	b   []byte
	sum uint64
}

// NewWitness returns a witness that has seen nothing.
func NewWitness() *Witness { return &Witness{a: make([]byte, 256<<10), b: make([]byte, 256<<10)} }

// note keeps its caller's stack, the first time.
//
//go:noinline
//go:norace
func (w *Witness) note() {
	if w.pcs == nil {
		w.pcs = make([]uintptr, 2048)
		w.pcs = w.pcs[:runtime.Callers(2, w.pcs)]
	}
}

// Frames returns the stack, leaf first, without runtime.goexit.
func (w *Witness) Frames() (frames []runtime.Frame) {
	for all := runtime.CallersFrames(w.pcs); ; {
		frame, more := all.Next()
		if !more {
			return frames
		}
		frames = append(frames, frame)
	}
}

// Frameless works in a leaf that has no frame.
//
//go:noinline
//go:norace
func Frameless(w *Witness) {
	w.note()
	w.sum += load.Spin(1e6)
}

// Prologues calls functions that are little else than a prologue and an epilogue.
//
//go:noinline
//go:norace
func Prologues(w *Witness) {
	w.note()
	for i := range 100_000 {
		w.sum += small(i)
	}
}

//go:noinline
//go:norace
func small(i int) uint64 { return large(i) + 1 }

// large has a frame beyond the top of the stack that every sample holds.
//
//go:noinline
//go:norace
func large(i int) uint64 {
	var room [24]uint64
	room[i%len(room)] = load.Spin(0)
	return room[i&7]
}

// Move works in runtime.memmove.
//
//go:noinline
//go:norace
func Move(w *Witness) {
	w.note()
	for range 50 {
		copy(w.a, w.b)
	}
}

// Hash works in assembly, some of which puts the frame pointer to other use.
//
//go:noinline
//go:norace
func Hash(w *Witness) {
	w.note()
	w.a[0] = md5.Sum(w.a)[0] + sha512.Sum512(w.a)[0] + byte(bytes.Count(w.b, w.a[:1]))
}

// Clock works in the vDSO, on the system stack.
//
//go:noinline
//go:norace
func Clock(w *Witness) {
	w.note()
	for range 5000 {
		w.sum += uint64(time.Since(time.Now()))
	}
}

// Random works in the vDSO's getrandom, or else in the kernel's.
//
//go:noinline
//go:norace
func Random(w *Witness) {
	w.note()
	_, _ = rand.Read(w.a) // it never fails
}

// Callers works under runtime.systemstack.
//
//go:noinline
//go:norace
func Callers(w *Witness) {
	w.note()
	var pcs [32]uintptr
	for range 1000 {
		runtime.Callers(0, pcs[:])
	}
}

// Allocate makes garbage with pointers, so that it must assist the collector.
//
//go:noinline
//go:norace
func Allocate(w *Witness) {
	w.note()
	type node struct{ next *node }
	defer debug.SetGCPercent(debug.SetGCPercent(1))
	var lists [64]*node
	for i := range 200_000 {
		lists[i%len(lists)] = &node{lists[i%len(lists)]}
	}
	runtime.KeepAlive(&lists)
}

// Grow has a new goroutine grow its stack many times.
func Grow(w *Witness) {
	done := make(chan struct{})
	go grower(w, done)
	<-done
}

//go:noinline
//go:norace
func grower(w *Witness, done chan struct{}) {
	w.note()
	climb(900)
	close(done)
}

//go:noinline
//go:norace
func climb(depth int) byte {
	var room [256]byte
	if depth > 0 {
		room[depth&255] = climb(depth - 1)
	}
	return room[depth&127]
}

// Deep works 1,000 frames down.
func Deep(w *Witness) { descend(w, 1000) }

//go:noinline
//go:norace
func descend(w *Witness, depth int) {
	if depth == 0 {
		Frameless(w)
		return
	}
	descend(w, depth-1)
}

// Panic works in a deferred call during a panic.
func Panic(w *Witness) { rescue(w, func() { panic("on purpose") }) }

// Fault works in a deferred call after a function without a frame has faulted.
func Fault(w *Witness) { rescue(w, func() { w.sum += read(nil) }) }

//go:noinline
//go:norace
func read(p *uint64) uint64 { return *p }

//go:noinline
func rescue(w *Witness, fail func()) {
	defer func() {
		Frameless(w)
		_ = recover()
	}()
	fail()
}

// Abstract works in the body of a loop over a function, beneath generic and inlined
// functions and a method value.
func Abstract(w *Witness) {
	for step := range each(stepper{w}.step) {
		inlined(step)
	}
}

type stepper struct{ w *Witness }

//go:noinline
func (s stepper) step() { Frameless(s.w) }

func inlined(step func()) { step() }

//go:noinline
func each[T any](values ...T) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, v := range values {
			if !yield(v) {
				return
			}
		}
	}
}

// Preempted loops without a call while another goroutine stops the world again and
// again.
//
//go:noinline
//go:norace
func Preempted(w *Witness) {
	w.note()
	stop := make(chan struct{})
	go interrupt(stop)
	w.sum += load.Spin(2e7)
	stop <- struct{}{}
}

func interrupt(stop chan struct{}) {
	var stats runtime.MemStats
	for {
		select {
		case <-stop:
			return
		case <-time.After(100 * time.Microsecond):
			runtime.ReadMemStats(&stats)
		}
	}
}

// Switch passes control between two goroutines.
//
//go:noinline
//go:norace
func Switch(w *Witness) {
	w.note()
	ball := make(chan int)
	go func() {
		for range ball {
			runtime.Gosched()
		}
	}()
	for i := range 2000 {
		ball <- i
	}
	close(ball)
}
