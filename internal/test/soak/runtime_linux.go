//go:build amd64 || arm64

package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"runtime/pprof"
	"strconv"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/profiler"
)

// runtimeScenarios keep the Go runtime in the states in which it is hardest to read.
func runtimeScenarios() []scenario {
	return []scenario{
		{name: "gc", prepare: always(allocate, relabel, collect)},
		{name: "stacks", prepare: always(growStack, growStack, collect)},
		{name: "churn", prepare: always(churnGoroutines, churnThreads)},
		{name: "gomaxprocs", prepare: always(changeProcs, allocate, growStack)},
		{name: "nil", prepare: always(dereferenceNil, dereferenceNil, growStack)},
		{name: "preempt", prepare: always(loopWithoutCalls)},
		{name: "label-slot", prepare: func(c *child) ([]step, error) { return []step{c.fillLabelSlot, c.fillLabelSlot, collect}, nil }},
	}
}

// compute sums a series, and compares with the closed form.
//
//go:noinline
func compute(seed uint64) error {
	const n = 100_000
	var sum uint64
	for i := range uint64(n) {
		sum += seed + i
	}
	return want("a sum", sum, n*seed+n*(n-1)/2)
}

func collect(uint64) error {
	runtime.GC()
	return nil
}

type node struct {
	next  *node
	value []uint64
}

func allocate(seed uint64) error {
	var list *node
	const n = 2000
	for i := range uint64(n) {
		list = &node{list, append(make([]uint64, 0, 1+i%50), seed+i)}
	}
	var sum uint64
	for ; list != nil; list = list.next {
		sum += list.value[0]
	}
	return want("the sum of a list", sum, n*seed+n*(n-1)/2)
}

// relabel makes label sets that are garbage soon after a sample has seen them.
func relabel(seed uint64) (err error) {
	value := strconv.FormatUint(seed, 10)
	pprof.Do(context.Background(), pprof.Labels("seed", value), func(ctx context.Context) {
		got, _ := pprof.Label(ctx, "seed")
		err = errors.Join(compute(seed), want("a label", got, value))
	})
	return err
}

// growStack moves a new stack several times, with pointers into it. It then lingers
// near the root, where a collection shrinks the stack.
func growStack(seed uint64) error {
	return together(1, func(int) error {
		depth, sum := seed%3000, uint64(0)
		recurse(depth, &sum)
		runtime.Gosched()
		return errors.Join(compute(seed), want("the sum of a recursion", sum, depth*(depth+1)/2))
	})
}

//go:noinline
func recurse(depth uint64, sum *uint64) {
	var frame [16]uint64
	if depth > 0 {
		recurse(depth-1, &frame[depth%16])
	}
	*sum = frame[depth%16] + depth
}

func churnGoroutines(seed uint64) error {
	const n = 200
	values := make(chan uint64)
	for i := range uint64(n) {
		go func() { values <- seed + i }()
	}
	var sum uint64
	for range n {
		sum += <-values
	}
	return want("the sum over goroutines", sum, n*seed+n*(n-1)/2)
}

func churnThreads(seed uint64) error {
	return together(4, func(i int) (err error) {
		runtime.LockOSThread() // so that the thread ends with the goroutine
		for range 1 + seed>>(8*i)%32 {
			err = errors.Join(err, compute(seed))
		}
		return err
	})
}

func changeProcs(seed uint64) error {
	n := 1 + int(seed%16)
	runtime.GOMAXPROCS(n)
	return errors.Join(compute(seed), want("GOMAXPROCS", runtime.GOMAXPROCS(0), n))
}

func dereferenceNil(uint64) error {
	const n = 100
	var caught int
	for range n {
		func() {
			defer func() {
				if _, ok := recover().(runtime.Error); ok {
					caught++
				}
			}()
			follow(nil)
		}()
	}
	return want("recovered panics", caught, n)
}

//go:noinline
func follow(n *node) *node { return n.next }

// loopWithoutCalls hangs if a signal that should preempt the loop is swallowed.
func loopWithoutCalls(uint64) error {
	var started, over atomic.Bool
	return together(2, func(i int) error {
		if i == 0 {
			started.Store(true)
			spinUntil(&over)
			return nil
		}
		for !started.Load() {
			runtime.Gosched()
		}
		for range 5 {
			runtime.GC()
		}
		over.Store(true)
		return nil
	})
}

//go:noinline
func spinUntil(over *atomic.Bool) {
	for !over.Load() { //nolint:revive // a body would give the scheduler a way in
	}
}

// fillLabelSlot works with an object in the goroutine's label slot that is no label set,
// as libraries for goroutine-local storage do.
func (c *child) fillLabelSlot(seed uint64) error {
	defer goruntime.UseLabelSet(goruntime.CurrentLabelSet())
	object := new([8]uint64)
	for i := range object {
		object[i] = [...]uint64{0, 1, 3, 8, 1 << 20, 1 << 46, rand.Uint64(), uint64(uintptr(unsafe.Pointer(object)))}[rand.N(8)]
	}
	// runtime/pprof itself crashes on an object that does not begin as a label set does.
	if c.Engine == profiler.EngineRuntime {
		clear(object[:3])
	}
	before := *object
	// Only the address is used: nothing here reads the object as a label set.
	foreign := (*goruntime.LabelSet)(unsafe.Pointer(object))
	goruntime.UseLabelSet(foreign)
	if seed%64 == 0 {
		time.Sleep(time.Millisecond) // for wall time
	}
	return errors.Join(compute(seed), want("the object", *object, before), want("the slot", goruntime.CurrentLabelSet(), foreign))
}
