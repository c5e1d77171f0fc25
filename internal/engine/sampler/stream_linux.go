//go:build amd64 || arm64

package sampler

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/engine/probe/bpf"
	"github.com/selfperf/selfperf/internal/engine/probe/signal"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/platform/perf"
	"github.com/selfperf/selfperf/internal/sample"
)

// Stream samples one event on all threads. It implements [engine.Recorder].
type Stream struct {
	env *Env
	cfg Config
	plan
	layout perf.Layout

	threads map[int32]*thread
	perfed  []*thread // those with perf events
	gone    []*thread // ended, with samples yet to be read
	former  []former  // of a flight recorder: threads that have been freed

	program *bpf.Probe
	anchor  *perf.Event    // holds the program on a tracepoint
	buffer  *signal.Buffer // opened when a thread first needs it
	// deaf says that signals no longer reach our handler, so none is sent.
	deaf bool

	// Reused for every sample.
	raw, pending sample.Raw
	record       perf.Record
	records      []*signal.Record
	onRaw        func(*sample.Raw)
	onBatch      func([]*signal.Record, bool)

	round     uint64 // of reading
	readAt    int64  // when this round began
	doubts    int    // rounds for which the handler's records may have holes
	droppedAt int64  // when the handler was last found to have dropped records
	closing   bool
	throttled int64
	troubles  map[string]engine.Gap // what has gone wrong since the start
	ledger    ledger
	governor  governor
}

func (e *Env) start(cfg Config, p plan) (*Stream, error) {
	s := &Stream{env: e, cfg: cfg, plan: p, threads: make(map[int32]*thread), troubles: make(map[string]engine.Gap)}
	s.onRaw, s.onBatch = s.fromProgram, s.fromHandler
	if len(p.attrs) > 0 {
		s.layout = perf.NewLayout(&p.attrs[0])
	}
	s.governor.begin(cfg.Budget.Share)
	err := s.openProbe()
	if err == nil {
		err = s.trial()
	}
	if err != nil {
		s.closeProbes()
		return nil, err
	}
	if !s.processWide {
		e.threads.Listen(s)
	}
	s.ledger.begin(s.clock)
	return s, nil
}

// Usual pauses between two reads. Buffers that fill wake the reader earlier.
const (
	busyPoll = 100 * time.Millisecond
	calmPoll = time.Second
)

// Poll implements [engine.Stream].
func (s *Stream) Poll() time.Duration {
	before := s.governor.samples
	s.checkHandler()
	if s.cfg.RecorderBytes != 0 {
		return s.tendRecorder()
	}
	s.read()
	wait := s.balance()
	switch {
	case s.hasDenseSamples():
		return min(wait, busyPoll)
	case s.env.threads.AllWatched(), s.governor.samples == before && s.round > 1:
		return min(wait, calmPoll)
	}
	// Without sideband records, a library is known only from looking.
	return min(wait, s.env.threads.Pause())
}

// read hands the sink all that the buffers hold.
func (s *Stream) read() {
	s.round++
	s.readAt = clock.Monotonic()
	if s.program != nil {
		s.drainProgram()
	}
	if s.buffer != nil {
		s.records = s.buffer.Drain(s.records, s.onBatch)
	}
	for _, t := range s.perfed {
		s.readRest(t)
		if s.round == 1 && s.cfg.Event.Kind == event.Hardware {
			s.rescale(t) // the events that were opened after this one were not yet its rivals
		}
		s.holdToClock(t)
		s.slowDown(t)
	}
	s.reap()
	s.governor.reading += time.Duration(clock.Monotonic() - s.readAt)
}

// Flush implements [engine.Stream].
func (s *Stream) Flush() {
	if s.cfg.RecorderBytes != 0 {
		return
	}
	total := s.trueTotal() // first, so that all it counts has been sampled
	s.read()
	s.chargeStillOff()
	s.settle(total)
	s.governor.flushed = true
	if s.buffer != nil {
		s.buffer.Trim()
		s.buffer.Forget()
	}
}

// Close implements [engine.Stream].
func (s *Stream) Close() {
	s.env.threads.Ignore(s)
	defer s.free()
	for _, t := range s.threads {
		s.silence(t)
	}
	s.detachProgram()
	s.closing = true
	s.Flush()
}

func (s *Stream) free() {
	for _, t := range s.threads {
		s.disarm(t)
	}
	s.reap()
	s.closeProbes()
}

// Info implements [engine.Stream].
func (s *Stream) Info() engine.Info {
	info := engine.Info{
		Engine: s.engine, Period: max(s.period, 1), Rate: float64(s.cfg.Event.Freq), Running: s.runningShare(),
		KernelFrames: s.kernel, NativeFrames: true, Tags: s.probe != noProbe,
		CallGraph: event.DWARF.String(), Throttled: s.throttled, Cost: s.governor.cost,
		PerfThreads: len(s.perfed), Gaps: slices.Clone(s.gaps),
	}
	if mode := s.cfg.Event.CallGraph; mode != event.Auto {
		info.CallGraph = mode.String()
	}
	if s.cfg.Event.Kind == event.CPU {
		period := s.stride()
		if len(s.attrs) == 0 || s.governor.spared > 0 {
			period = max(period, s.env.tick)
		}
		info.Rate = float64(time.Second) / float64(period)
	}
	for _, t := range s.threads {
		switch {
		case len(t.events) > 0:
		case t.hasTimer:
			info.TimerThreads++
		default:
			info.MissedThreads++
		}
	}
	for _, key := range slices.Sorted(maps.Keys(s.troubles)) {
		info.Gaps = append(info.Gaps, s.troubles[key])
	}
	info.Gaps = append(info.Gaps, s.budgetGaps()...)
	return info
}

// trouble notes, once, what an error has cost.
func (s *Stream) trouble(what string, err error) {
	if _, known := s.troubles[what]; !known {
		s.troubles[what] = s.cfg.Rights.Explain(what, err)
	}
}

// checkHandler stops all signals once the program has taken SIGURG for itself.
func (s *Stream) checkHandler() {
	if s.buffer == nil || s.deaf || signal.Installed() {
		return
	}
	if s.deaf = true; s.cfg.RecorderBytes == 0 {
		s.read() // the rings, which are about to close, hold samples from before
	}
	const what = "samples that need a signal"
	s.troubles[what] = engine.Gap{
		What: what, Why: fmt.Sprint(signal.ErrReplaced),
		Fix: "leave SIGURG out of signal.Ignore, or install the other handler before Start",
	}
	for _, t := range s.threads {
		s.stopTimer(t)
		if s.probe == signalProbe {
			s.closeEvents(t)
		}
	}
}
