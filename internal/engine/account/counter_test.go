package account

import "testing"

func TestALossThatIsToldLateIsNotCountedAgain(t *testing.T) {
	var c Counter
	c.Give(60)
	if lost, unsampled := c.Settle(100); lost != 0 || unsampled != 40 {
		t.Errorf("%d is lost and %d unsampled, want 0 and 40", lost, unsampled)
	}
	c.Lose(40)
	c.Give(5)
	if lost, unsampled := c.Settle(110); lost != 5 || unsampled != 0 {
		t.Errorf("%d is lost and %d unsampled, want 5 and 0", lost, unsampled)
	}
}

// The counter counts 2 in each nanosecond that it runs.
func TestEachIntervalIsScaledByItsOwnTimes(t *testing.T) {
	var m Multiplexing
	for _, step := range []struct {
		name             string
		enabled, running uint64
		factor           float64
	}{
		{"alone for long", 1000, 1000, 1},
		{"among others", 1100, 1025, 4},
		{"without a turn", 1150, 1025, 4},
		{"with a turn for both intervals", 1200, 1075, 2},
		{"alone again", 1300, 1175, 1},
	} {
		m.Advance(Counts{Value: 2 * float64(step.running), Enabled: step.enabled, Running: step.running})
		if m.factor != step.factor || m.total != 2*float64(m.mark.Enabled) {
			t.Errorf("%s: got %+v, want a factor of %v", step.name, m, step.factor)
		}
	}
	if m.total != 2600 {
		t.Errorf("the total is %v, want 2600", m.total)
	}
}
