//go:build amd64 || arm64

package sampler

import (
	"github.com/selfperf/selfperf/internal/engine/account"
	"github.com/selfperf/selfperf/internal/engine/probe/signal"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/sample"
)

// claims is what the samples of one round say that they stand for. All are known before the
// first is charged, so that all can be scaled alike.
type claims struct {
	ofSignals []signalClaim   // in the order of the round's records
	ofProgram []account.Claim // in the order in which the program's samples will be read
	next      int
	onPreview func(*sample.Raw, bool)

	kernelShare account.KernelShare
	ofTicks     int64 // the sum of the program's samples at ticks, since the last review
	droppedAt   int64 // when the handler was last found to have dropped records
}

type signalClaim struct {
	account.Claim
	inKernel bool
}

func (c *claims) nextOfProgram() account.Claim {
	c.next++
	return c.ofProgram[c.next-1]
}

// preview finds the claims of a round, and returns their sum.
func (s *cpuStream) preview() (sum account.Claim) {
	c := &s.claims
	c.ofSignals, c.ofProgram, c.next = c.ofSignals[:0], c.ofProgram[:0], 0
	if s.round.dropped > 0 {
		c.droppedAt = s.round.at
	}
	for _, r := range s.round.signals {
		c.ofSignals = append(c.ofSignals, s.signalClaim(r))
		sum.Add(c.ofSignals[len(c.ofSignals)-1].Claim)
	}
	if s.probes.program != nil {
		s.probes.program.Preview(&s.raw, c.onPreview)
	}
	for _, claim := range c.ofProgram {
		sum.Add(claim)
	}
	for _, t := range s.events.threads {
		if s.rings && t.ring != nil {
			sum.Exact += int64(t.ring.Samples()) * t.stride
		}
	}
	for _, t := range s.waiting {
		used, _ := clock.ThreadCPU(int(t.tid)) // 0 once it has ended
		t.unseenClaim, t.unseenClock = max(0, int64(used)-t.unseenClock), max(int64(used), t.unseenClock)
		sum.Exact += t.unseenClaim
	}
	return sum
}

// eventClaim is that of a perf event's sample. One from before the thread's present events was
// taken at another rate.
func (s *cpuStream) eventClaim(t *thread, at int64) account.Claim {
	if t == nil || !t.hasEvents() || at < t.since {
		return account.Claim{}
	}
	t.strides++
	return account.Claim{Exact: t.stride}
}

func (s *cpuStream) previewProgram(raw *sample.Raw, ofTick bool) {
	claim := s.eventClaim(s.threads[raw.TID], raw.Time)
	if !ofTick {
		s.spending.note(bpfSampleCost)
	} else {
		s.spending.note(tickSampleCost)
		s.claims.ofTicks += raw.Value
		if claim.Exact > 0 { // the thread's event covers this time
			claim = account.Claim{}
		} else {
			claim = s.tickClaim(raw.TID, placeOf(raw.Regs.PC, raw.InKernel, raw.Go.Hi != 0, raw.VDSOSP != 0), raw.Value)
		}
	}
	s.claims.ofProgram = append(s.claims.ofProgram, claim)
}

func (s *cpuStream) signalClaim(r *signal.Record) (c signalClaim) {
	if r.FromSender() {
		s.spending.note(senderSampleCost)
		c.Estimated = s.lockstep.senderClaim(r)
		return c
	}
	t := s.threads[r.TID()]
	if !r.FromTimer() || t == nil || r.Time() < t.timer.since || t.timer.Interval == 0 {
		return c
	}
	s.spending.note(timerSampleCost)
	found := account.Signal{Expiries: r.Expiries(), FromKernel: r.FromKernel()}
	found.User, found.System = r.Ticks()
	if t.timer.signalAt < s.claims.droppedAt && found.User+found.System-t.timer.User-t.timer.System > (found.Expiries+1)*t.timer.Interval {
		t.timer.User, t.timer.System = found.User, found.System // those ticks are not this signal's
	}
	system := found.System - t.timer.System
	claim, inKernel := t.timer.Weigh(found)
	t.timer.signalAt = r.Time()
	s.claims.kernelShare.Add(claim, inKernel, system)
	// At a high rate many ticks fall in the delivery of our own signals, which the event counts too.
	if t.hasEvents() && (!inKernel || !r.FromKernel() && t.stride < int64(clock.Tick())) {
		return c
	}
	return signalClaim{s.tickClaim(t.tid, placeOf(r.PC(), inKernel, r.HasGoroutine(), r.InVDSO()), claim), inKernel}
}
