package testenv

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// The tests of two packages can crowd each other for minutes. So a measurement that is repeated
// holds a lock on the tally, and others begin none meanwhile.
const (
	quietVariable = "SELFPERF_TEST_QUIET" // set in the holder, and so in its children
	longestQuiet  = 30 * time.Second
)

// askForQuiet waits for the lock, and holds it until done is called. Without a tally it does nothing.
func askForQuiet() (done func()) {
	file, err := os.Open(os.Getenv("SELFPERF_TEST_TALLY"))
	if err != nil {
		return func() {}
	}
	if os.Getenv(quietVariable) != "" {
		return func() { file.Close() }
	}
	for end := time.Now().Add(longestQuiet); unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil && time.Now().Before(end); {
		time.Sleep(20 * time.Millisecond)
	}
	os.Setenv(quietVariable, "1")
	return func() {
		os.Unsetenv(quietVariable)
		file.Close()
	}
}
