//go:build amd64 || arm64

package stacks

import (
	"fmt"
	"regexp"
	"slices"
	"testing"

	"github.com/selfperf/selfperf/internal/test/e2e"
	"github.com/selfperf/selfperf/internal/test/e2e/stacks/goload"
	"github.com/selfperf/selfperf/internal/test/testenv"
	"github.com/selfperf/selfperf/profiler"
)

// goCase is a load whose stack runtime.Callers witnesses.
type goCase struct {
	name string
	step func(*goload.Witness)
	// inner are frames between the leaf and the witnessed function. A sample with the
	// first has them all.
	inner []string
	// rare says that a run may have no such sample.
	rare bool
}

func goCases() []goCase {
	spin := []string{"load.Spin"}
	return []goCase{
		{name: "frameless leaf", step: goload.Frameless, inner: spin},
		{name: "prologues", step: goload.Prologues, inner: []string{"goload.large", "goload.small"}},
		{name: "memmove", step: goload.Move},
		{name: "crypto", step: goload.Hash, inner: []string{"crypto/md5.block", "crypto/md5.Sum"}, rare: true},
		{name: "clock", step: goload.Clock, inner: []string{"@[vdso]"}},
		{name: "getrandom", step: goload.Random, inner: []string{"crypto/rand.Read"}},
		{name: "systemstack", step: goload.Callers, inner: []string{"runtime.callers.func1", "runtime.systemstack", "runtime.Callers"}},
		{name: "growth", step: goload.Grow, inner: []string{"runtime.copystack", "runtime.newstack", "runtime.morestack"}, rare: true},
		{name: "assists", step: goload.Allocate, inner: []string{"runtime.gcAssistAlloc1", "runtime.systemstack", "runtime.gcAssistAlloc"}, rare: true},
		{name: "preemption", step: goload.Preempted, inner: spin},
		{name: "libc", step: goload.Sigaction, inner: []string{"runtime.callCgoSigaction", "runtime.sigaction", "os/signal.Ignore"}, rare: true},
		{name: "switches", step: goload.Switch, rare: true},
		{name: "panic", step: goload.Panic, inner: spin},
		{name: "fault", step: goload.Fault, inner: spin},
		{name: "generics, inlining and iterators", step: goload.Abstract, inner: spin},
		{name: "1000 frames", step: goload.Deep, inner: spin},
	}
}

func TestGo(t *testing.T) {
	onEachEngine(t, func(t *testing.T, m *testenv.Measurement, r rig) {
		r.kernel = true
		cases, witnesses := goCases(), make(map[string]*goload.Witness)
		cpu := r.run(t, func() {
			for _, c := range cases {
				w := goload.NewWitness()
				witnesses[c.name] = w
				r.work(c.name, func() { c.step(w) })
			}
		})
		for _, c := range cases {
			c.check(m, cpu.Tagged(c.name), witnesses[c.name])
		}
		// A timer's signal often comes right behind the runtime's.
		nearlyAll(m, "no time in being preempted", cpu.Tagged("preemption").With("load.Spin"), func(s e2e.Sample) bool {
			return !s.Frames[0].Is("runtime.asyncPreempt")
		})
		if r.engine == profiler.EnginePerf {
			return // on a busy machine, its untagged samples include those that missed their probe
		}
		nearlyAll(m, "whole", cpu, e2e.Sample.Whole)
		if marking := cpu.With("runtime.gcDrain"); marking.Count() >= fewest {
			nearlyAll(m, "marking in a worker", marking, func(s e2e.Sample) bool { return s.Has("runtime.systemstack", "runtime.gcBgMarkWorker") })
		}
	})
}

func (c goCase) check(m *testenv.Measurement, samples e2e.Samples, w *goload.Witness) {
	nearlyAll(m, c.name+": whole", samples, e2e.Sample.Whole)

	frames := w.Frames()
	anchor, want := frames[0].Function, []string(nil)
	for _, f := range frames[1:] {
		want = append(want, place(f.Function, int64(f.Line)))
	}
	if under := samples.With(anchor); !c.rare || under.Count() >= fewest {
		all(m, c.name+": the callers that runtime.Callers gives", under, func(s e2e.Sample) bool {
			var got []string
			for _, f := range s.Frames[slices.IndexFunc(s.Frames, func(f e2e.Frame) bool { return f.Name == anchor })+1:] {
				got = append(got, place(f.Name, f.Line))
			}
			return fits(got, want)
		})
	}
	if len(c.inner) == 0 {
		return
	}
	if aimed := samples.With(c.inner[0]); !c.rare || aimed.Count() >= fewest {
		nearlyAll(m, c.name+": the frames beneath", aimed, func(s e2e.Sample) bool { return s.Has(append(slices.Clone(c.inner), anchor)...) })
	}
}

// place names a call. Profiles spell type arguments out, and runtime.Callers does not.
func place(function string, line int64) string {
	if function == gap {
		return gap
	}
	return fmt.Sprint(typeArguments.ReplaceAllString(function, "[...]"), ":", line)
}

var typeArguments = regexp.MustCompile(`\[.*\]`)
