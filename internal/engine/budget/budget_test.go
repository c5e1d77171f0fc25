package budget

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

const (
	ms      = time.Millisecond
	stretch = 2 * time.Second
)

func TestAllowanceFollowsTheLoadDownToAFloor(t *testing.T) {
	for cpu, want := range map[time.Duration]time.Duration{8 * time.Second: 80 * ms, time.Second: 10 * ms, ms: 2 * ms, 0: 2 * ms} {
		if got := time.Duration(Allow(0.01, cpu, stretch)); got != want {
			t.Errorf("for %v of CPU time: %v, want %v", cpu, got, want)
		}
	}
}

func TestSamplesComeBeforeEvents(t *testing.T) {
	a := Allow(0.01, stretch, stretch)
	if some, none := a.ForEvents(4400*time.Microsecond, stretch), a.ForEvents(16*ms, stretch); some.Round(time.Microsecond) != 11*ms || none != 0 {
		t.Errorf("left %v and %v, want 11ms and 0s", some, none)
	}
	if got := Allow(0.01, 0, stretch).ForEvents(0, stretch); got.Round(time.Microsecond) != ms {
		t.Errorf("an idle process has %v, want 1ms", got)
	}
	if got := a.Slowdown(1, 15*ms); got != 1 {
		t.Errorf("samples that fit were slowed down %d times", got)
	}
}

func TestRateFallsAtOnceSettlesAndRecoversByHalves(t *testing.T) {
	a, slowdown := Allow(0.01, stretch, stretch), int64(1)
	follow := func(atFullRate time.Duration, want ...int64) {
		t.Helper()
		var got []int64
		for range want {
			slowdown = a.Slowdown(slowdown, atFullRate/time.Duration(slowdown))
			got = append(got, slowdown)
		}
		if !slices.Equal(got, want) {
			t.Errorf("at a cost of %v: %v, want %v", atFullRate, got, want)
		}
	}
	follow(300*ms, 19, 19, 19)
	follow(200*ms, 19, 19)
	follow(0, 10, 5, 3, 2, 1, 1)
	follow(time.Hour, mostSlowdown, mostSlowdown)
	if got := Allowance(0).Slowdown(4, 0); got != 4 {
		t.Errorf("a stretch of no length changed 4 to %d", got)
	}
}

func TestPlace(t *testing.T) {
	computing := Thread{ID: 1, CPU: time.Second, Switches: ms, Opening: ms}
	serving := Thread{ID: 2, CPU: time.Second, Switches: 30 * ms, Opening: ms}
	asleep, rare := Thread{ID: 3, HasEvent: true}, Thread{ID: 4, CPU: 10 * ms, Opening: ms}
	monitor := Thread{ID: 5, CPU: 60 * ms, Switches: 20 * ms, HasEvent: true}
	with := func(t Thread) Thread { t.HasEvent = true; return t }
	for name, c := range map[string]struct {
		threads []Thread
		offer   Offer
		want    Plan
	}{
		"all fit":                       {[]Thread{with(serving), computing}, Offer{Room: 32 * ms, Places: 8}, Plan{Rise: []int32{1}, Opening: ms}},
		"the one that switches falls":   {[]Thread{with(serving), with(computing), asleep}, Offer{Room: 30 * ms, Places: 8}, Plan{Fall: []int32{2}, Spared: 1}},
		"rising costs too":              {[]Thread{computing}, Offer{Room: ms, Places: 8}, Plan{Spared: 1}},
		"the busy displace the idle":    {[]Thread{asleep, computing}, Offer{Room: time.Hour, Places: 1}, Plan{Rise: []int32{1}, Fall: []int32{3}, Opening: ms}},
		"one sample displaces nobody":   {[]Thread{rare, asleep}, Offer{Room: time.Hour, Places: 1}, Plan{}},
		"but takes a free place":        {[]Thread{rare, asleep}, Offer{Room: time.Hour, Places: 2}, Plan{Rise: []int32{4}, Opening: ms}},
		"the standing cost comes first": {[]Thread{with(computing), asleep}, Offer{Room: 3 * ms, Places: 8, Standing: 4 * ms}, Plan{Fall: []int32{1, 3}, Spared: 1}},
		"and is paid for a busy thread": {[]Thread{with(computing), asleep}, Offer{Room: 5 * ms, Places: 8, Standing: 4 * ms}, Plan{}},
		"but not for an idle one":       {[]Thread{with(serving), asleep}, Offer{Room: 5 * ms, Places: 8, Standing: 4 * ms}, Plan{Fall: []int32{2, 3}, Spared: 1}},
		"one that only switches falls":  {[]Thread{monitor, with(serving)}, Offer{Room: time.Hour, Places: 8, Trifle: ms}, Plan{Fall: []int32{5}, Spared: 1}},
		"unless it costs a trifle":      {[]Thread{monitor}, Offer{Room: time.Hour, Places: 8, Trifle: 20 * ms}, Plan{}},
	} {
		got := Place(c.threads, c.offer, stretch)
		if !slices.Equal(got.Rise, c.want.Rise) || !slices.Equal(got.Fall, c.want.Fall) || got.Spared != c.want.Spared || got.Opening != c.want.Opening {
			t.Errorf("%s: %+v, want %+v", name, got, c.want)
		}
	}
}

// Threads that cost several times the income, and by turns more and less than was
// foreseen, must get events for as much of the time as it pays for.
func TestSpendingMeetsIncomeInTheLongRun(t *testing.T) {
	const stretches, income = 2000, 6 * ms
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 0))
		threads := make([]Thread, 1+seed)
		for i := range threads {
			threads[i] = Thread{ID: int32(i), CPU: time.Second, Opening: ms, HasEvent: true}
		}
		var purse Purse
		var plan Plan
		var total time.Duration
		for range stretches {
			spent := plan.Opening
			for i := range threads {
				th := &threads[i]
				th.HasEvent = slices.Contains(plan.Rise, th.ID) || th.HasEvent && !slices.Contains(plan.Fall, th.ID)
				if th.Switches = 10*ms + time.Duration(random.Int64N(int64(20*ms))); th.HasEvent {
					spent += th.Switches
				}
			}
			total += spent
			purse.Settle(income, spent)
			plan = Place(threads, purse.Offer(len(threads), 0), stretch)
		}
		if used := float64(total) / float64(stretches*income); used < 0.98 || used > 1.02 {
			t.Errorf("%d threads spent %.3f times the income", len(threads), used)
		}
	}
}

func TestPurseForgets(t *testing.T) {
	var p Purse
	for range 1000 {
		p.Settle(ms, 0)
	}
	if got := p.Offer(0, 0).Room; got != (carriedStretches+1)*ms {
		t.Errorf("saved %v", got)
	}
	p.Settle(ms, time.Hour)
	for range carriedStretches {
		if p.Offer(0, 0).Room != 0 {
			t.Fatalf("%v of room while in debt", p.Offer(0, 0).Room)
		}
		p.Settle(ms, 0)
	}
	if got := p.Offer(0, 0).Room; got != ms {
		t.Errorf("%v of room once the debt is paid, want 1ms", got)
	}
}

func TestGrantIsGivenOnce(t *testing.T) {
	p := NewPurse(0.01)
	for _, step := range []struct{ spent, room time.Duration }{{21 * ms, 31 * ms}, {0, 32 * ms}, {32 * ms, ms}, {0, 2 * ms}} {
		if p.Settle(ms, step.spent); p.Offer(1, 0).Room != step.room {
			t.Errorf("after spending %v: %+v, want %v of room", step.spent, p.Offer(1, 0), step.room)
		}
	}
	if got := p.Offer(1, ms+1).Room; got != 0 {
		t.Errorf("%v of savings for a standing cost above the income", got)
	}
}
