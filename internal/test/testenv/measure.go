package testenv

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// Judge takes the verdicts of checks: a test, or a [Measurement] in it.
type Judge interface {
	Helper()
	Errorf(format string, args ...any)
	Logf(format string, args ...any)
}

// Measurement takes the verdicts that chance or a busy machine can spoil: a total outside
// its tolerance, or too few samples.
type Measurement struct {
	// Test takes all others, such as a wrong tag or frame, and fails at once.
	Test   testing.TB
	misses []string
}

// Helper implements [Judge].
func (*Measurement) Helper() {}

// Errorf notes a miss.
func (m *Measurement) Errorf(format string, args ...any) {
	m.misses = append(m.misses, fmt.Sprintf(format, args...))
}

// Logf writes to the test's log.
func (m *Measurement) Logf(format string, args ...any) { m.Test.Logf(format, args...) }

// Measure runs a load and its checks until one run has no miss, and fails the test if
// four in a row have one. Nothing is tried again once the test itself has failed.
//
// Each run has the same length and tolerances, since a longer one would hide a fixed loss.
// The pauses let a disturbance of the machine pass.
func Measure(tb testing.TB, run func(*Measurement)) {
	tb.Helper()
	measure(tb, run, time.Second)
}

func measure(tb testing.TB, run func(*Measurement), pause time.Duration) {
	tb.Helper()
	const runs = 4
	for n := 1; ; n++ {
		m := &Measurement{Test: tb}
		if run(m); len(m.misses) == 0 {
			return
		}
		misses := strings.Join(m.misses, "\n")
		if n == runs || tb.Failed() {
			tb.Errorf("measurement %d missed: %s", n, misses)
			return
		}
		tb.Logf("measurement %d missed, and is repeated: %s", n, misses)
		time.Sleep(time.Duration(n) * pause)
	}
}
