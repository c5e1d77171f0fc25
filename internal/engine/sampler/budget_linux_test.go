//go:build amd64 || arm64

package sampler

import (
	"os"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/sample"
	"github.com/selfperf/selfperf/internal/test/e2e/load"
)

// The rate falls while some 60 samples of the dense start wait to be read. At the new stride
// they would stand for 30 times the clock. A right total leads it by under two strides for
// each of the few threads that ran.
func TestSamplesFromBeforeAMoveKeepNoNewWeight(t *testing.T) {
	for _, name := range []string{engine.BPF, engine.Perf, engine.Timer} {
		t.Run(name, func(t *testing.T) {
			sink := new(tally)
			r := openRig(t, name, "cpu/freq=99/", sink, 0)
			r.produce(t, 8)
			r.pace(4)
			least := r.trueTotal() - r.period
			r.Flush()
			if most := r.trueTotal() + 8*r.stride(); sink.total() < least || sink.total() > most {
				t.Errorf("got %+v, want a total from %d to %d", *sink, least, most)
			}
		})
	}
}

// onMortalThread runs f on a thread that ends with it, which the main thread would not.
func onMortalThread(f func()) {
	runtime.LockOSThread()
	if unix.Gettid() != os.Getpid() {
		f()
		return
	}
	defer runtime.UnlockOSThread()
	done := make(chan struct{})
	go onMortalThread(func() { f(); close(done) })
	<-done
}

// A thread ends, and is moved before its timer's last records are read. Its clock is gone by
// then, and the records must not be measured from 0. Samples lead the clock by no more than
// the random start of the credit, a period, and half a tick.
func TestMovingAnEndedThreadAddsNoTime(t *testing.T) {
	tids, resume, ran := make(chan int), make(chan struct{}), make(chan time.Duration, 1)
	go onMortalThread(func() {
		load.For(60*time.Millisecond, load.Compute)
		before, _ := clock.ThreadCPU(0)
		tids <- unix.Gettid()
		<-resume
		load.For(40*time.Millisecond, load.Compute)
		after, _ := clock.ThreadCPU(0)
		ran <- after - before
	})
	tid, value := <-tids, int64(0)
	r := openRig(t, engine.Timer, "cpu/freq=99/", &tally{see: func(raw *sample.Raw) {
		if int(raw.TID) == tid {
			value += raw.Value
		}
	}}, 0)
	close(resume)
	for alive := true; alive; _, alive = clock.ThreadCPU(tid) {
		time.Sleep(time.Millisecond)
	}
	r.pace(2)
	r.Flush()
	if most := int64(<-ran) + 3*r.period; value > most {
		t.Errorf("the thread's samples stand for %d, want at most %d", value, most)
	}
}

// Lost samples stand for a stride each. Whatever part of that is not covered would go to the
// next stack that a tick finds in the kernel.
func TestLostSamplesCoverTheirStrides(t *testing.T) {
	sink, th := new(tally), new(thread)
	s := Stream{
		cfg:      Config{Event: event.Event{Kind: event.CPU}, Sink: sink},
		plan:     plan{period: 1000, attrs: make([]unix.PerfEventAttr, 1), rings: true, clock: true, kernelTicks: true},
		governor: governor{slowdown: 4},
	}
	if s.loseRecords(th, 5); th.covered != 20000 || s.ledger.lost != 20000 {
		t.Errorf("%d is covered and %d lost, want 20000 of each", th.covered, s.ledger.lost)
	}
}
