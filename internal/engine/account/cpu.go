package account

import "math/rand/v2"

// Claim is the CPU time that triggers say their samples stand for, in nanoseconds.
type Claim struct {
	// Exact is from perf events, which measure the time between two samples.
	Exact int64
	// Estimated is from triggers that only look now and then, as at ticks. Such claims are
	// right on average, and over a short time too high or too low by chance.
	Estimated int64
	// Unseen is what the ticks of the sample's thread have lately fallen short of its clock, for a
	// claim of this size. It is given only as far as context switches explain it.
	Unseen int64
}

// Add adds another claim to c.
func (c *Claim) Add(other Claim) {
	c.Exact, c.Estimated, c.Unseen = c.Exact+other.Exact, c.Estimated+other.Estimated, c.Unseen+other.Unseen
}

// Sum returns all of the claim that is sure.
func (c Claim) Sum() int64 { return c.Exact + c.Estimated }

// Credit is the time that a thread's samples have claimed and not yet been given. Its zero
// value is that of a new thread.
type Credit struct {
	amount int64
	begun  bool
}

// Begun reports whether the credit has been used.
func (c *Credit) Begun() bool { return c.begun }

// CPU hands out a process's CPU time in whole periods, and never more than its clock shows.
//
// Samples are read in rounds. A sample adds its claim to its thread's credit, and takes the
// whole periods out; one that finds none is dropped. A credit starts at a random point of a
// period, so a thread of any length is counted rightly on average. All claims of a round are
// scaled alike to meet the clock, so no sample takes the time that others have missed.
// What no sample gets is reported at the end of a profile.
type CPU struct {
	period int64
	random *rand.Rand

	start, clock int64 // the process's clock at the beginning, and its advance since
	given        int64 // with what was reported as lost or unsampled
	lost         int64 // what the samples lost since the last report have claimed

	cut float64 // what estimated claims have lost to chance, and may get back

	exactScale, estimatedScale, unseenScale float64 // of this round
}

// NewCPU begins at a reading of the process's clock.
func NewCPU(period, clock int64, random *rand.Rand) *CPU {
	return &CPU{period: period, start: clock, random: random, exactScale: 1, estimatedScale: 1}
}

const (
	// maxCorrection is the share by which estimated claims are lowered for chance, or raised again.
	maxCorrection = 0.2
	// maxCut is how many usual claims they may get back.
	maxCut = 24
	// heldBack is how many periods stay unreported when a profile ends and sampling goes on.
	// They are time since each thread's last sample, which its next one will claim.
	heldBack = 3
)

// Round is what is known before a batch of samples is charged.
type Round struct {
	Clock  int64 // the process's, read after the samples were taken
	Claims Claim // their sum
	Usual  int64 // the claim of one sample
	// Switches is the number of context switches since the last round. Samples share the time
	// of those that ticks cannot see, as user and system time do in the kernel's own accounts.
	Switches int64
	// Biased says that the samples are known to miss some code, whose time they must not get.
	Biased bool
}

// Begin starts a round.
func (c *CPU) Begin(r Round) {
	c.clock = max(c.clock, r.Clock-c.start)
	exact, estimated := float64(r.Claims.Exact), float64(r.Claims.Estimated)
	owed := float64(c.clock - c.given)
	c.exactScale, c.estimatedScale, c.unseenScale = 1, 1, 0
	if excess := exact + estimated - owed; excess > 0 {
		if estimated > 0 {
			c.estimatedScale -= min(excess/estimated, maxCorrection)
			c.cut = min(c.cut+estimated*(1-c.estimatedScale), float64(maxCut*r.Usual))
		}
		// The rest is no chance: a perf event's clock runs on while a hypervisor has the CPU.
		c.exactScale = min(1, owed/(exact+estimated*c.estimatedScale))
		c.estimatedScale *= c.exactScale
		return
	}
	short := owed - exact - estimated - float64(c.lost+c.period)
	if unseen := float64(r.Claims.Unseen); short > 0 && unseen > 0 {
		given := min(short, 2*unseen, float64(blindPerSwitch*r.Switches))
		c.unseenScale, short = given/unseen, short-given
	}
	if back := min(short, c.cut, maxCorrection*estimated); back > 0 && !r.Biased {
		c.estimatedScale, c.cut = c.estimatedScale+back/estimated, c.cut-back
	}
}

// Charge returns the value of a thread's sample: a whole number of periods, perhaps none.
func (c *CPU) Charge(credit *Credit, claim Claim) int64 {
	c.Advance(credit, int64(float64(claim.Exact)*c.exactScale+float64(claim.Estimated)*c.estimatedScale+float64(claim.Unseen)*c.unseenScale))
	value := c.whole(min(credit.amount, c.clock-c.given))
	// What the clock does not cover yet waits for the thread's next sample, up to a period.
	credit.amount = min(credit.amount-value, 2*c.period-1)
	c.given += value
	return value
}

// Advance adds time to what the thread's next sample stands for.
func (c *CPU) Advance(credit *Credit, time int64) {
	if !credit.begun {
		*credit = Credit{amount: c.random.Int64N(c.period), begun: true}
	}
	credit.amount += time
}

func (c *CPU) whole(time int64) int64 { return time - time%c.period }

// Lose notes the claims of samples that were dropped.
func (c *CPU) Lose(claims int64) { c.lost += claims }

// Unclaimed returns the time that was neither given to a sample nor reported.
func (c *CPU) Unclaimed() int64 { return c.clock - c.given }

// Settle ends a profile, at the clock of the last round, and divides the time that no sample
// got. Last says that no other profile follows.
func (c *CPU) Settle(last bool) (lost, unsampled int64) {
	rest := c.whole(c.Unclaimed())
	lost = c.whole(min(rest, c.lost))
	if unsampled = rest - lost; !last {
		unsampled = max(0, unsampled-heldBack*c.period)
	}
	c.given, c.lost = c.given+lost+unsampled, 0
	return lost, unsampled
}
