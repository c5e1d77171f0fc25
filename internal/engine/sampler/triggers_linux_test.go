//go:build amd64 || arm64

package sampler

import (
	"testing"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/test/e2e/load"
)

// The triggers change while samples wait to be read, which would stand for four times their time
// at the new stride.
func TestChangingTriggersKeepsTheTotal(t *testing.T) {
	for _, name := range []string{engine.BPF, engine.Perf, engine.Timer} {
		t.Run(name, func(t *testing.T) {
			sink, began := new(tally), clock.ProcessCPU()
			r := openRig(t, name, "cpu/freq=99/", sink, 0)
			s, opened := r.Stream.(*cpuStream), clock.ProcessCPU()
			for _, events := range []bool{true, false, true} {
				r.produce(t, 8)
				s.useTriggers(events && len(s.attrs) > 0, 4)
				r.produce(t, 12)
				s.read()
				s.useTriggers(events && len(s.attrs) > 0, 1)
			}
			load.Compute()
			least := int64(clock.ProcessCPU()-opened) - 4*s.period // some are held back for the next profile
			r.Flush()
			if most := int64(clock.ProcessCPU() - began); sink.total() < least || sink.total() > most || sink.samples < 5 {
				t.Errorf("got %+v, want a total from %d to %d", *sink, least, most)
			}
		})
	}
}
