package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// counters are the kernel's signs of crowding. One that cannot be read stays 0.
type counters struct {
	at       time.Time
	threads  map[string]schedstat
	cpu      time.Duration // of all our threads and children, also those that have ended
	pressure time.Duration // for which any task of the machine waited for a processor
	stolen   time.Duration // by a hypervisor
	moved    int64         // pages, which a BPF program cannot read meanwhile
}

type schedstat struct{ ran, waited time.Duration }

// Stolen returns the time that a hypervisor has taken from all processors.
func Stolen() time.Duration {
	return time.Duration(number(fields("/proc/stat"), 8)) * 10 * time.Millisecond
}

func readCounters() counters {
	c := counters{at: time.Now(), threads: make(map[string]schedstat)}
	files, _ := filepath.Glob("/proc/self/task/*/schedstat")
	for _, file := range files {
		words := fields(file)
		c.threads[file] = schedstat{time.Duration(number(words, 0)), time.Duration(number(words, 1))}
	}
	for _, who := range []int{unix.RUSAGE_SELF, unix.RUSAGE_CHILDREN} {
		var usage unix.Rusage
		_ = unix.Getrusage(who, &usage)
		c.cpu += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	c.pressure = time.Duration(number(fields("/proc/pressure/cpu"), 4)) * time.Microsecond
	c.stolen = Stolen()
	vmstat := fields("/proc/vmstat")
	for i, name := range vmstat {
		if name == "pgmigrate_success" || name == "thp_collapse_alloc" {
			c.moved += number(vmstat, i+1)
		}
	}
	return c
}

func fields(file string) []string {
	text, _ := os.ReadFile(file)
	return strings.Fields(string(text))
}

func number(words []string, i int) (n int64) {
	if i < len(words) {
		n, _ = strconv.ParseInt(strings.TrimPrefix(words[i], "total="), 10, 64)
	}
	return n
}

// crowdingSince says what disturbed the tests between two readings, or nothing. A delay counts
// from 2% of the run, since the narrowest tolerance is 3%.
func (c counters) crowdingSince(before counters) string {
	var ran, waited time.Duration
	for thread, now := range c.threads {
		ran += now.ran - before.threads[thread].ran
		waited += now.waited - before.threads[thread].waited
	}
	// Children, and threads that have ended, leave no record of their own waiting.
	if ran < (c.cpu-before.cpu)/2 {
		waited = max(waited, c.pressure-before.pressure)
	}
	elapsed, stolen := c.at.Sub(before.at), c.stolen-before.stolen
	switch {
	case waited+stolen >= elapsed/50:
		return fmt.Sprintf("in %v threads waited %v for a processor, and %v were stolen",
			elapsed.Round(time.Millisecond), waited.Round(time.Millisecond), stolen)
	case c.moved > before.moved:
		return fmt.Sprintf("the kernel moved %d pages", c.moved-before.moved)
	}
	return ""
}

func watchCrowding() (evidence func() string) {
	if Emulated() {
		return func() string { return "a guest cannot see what kept its emulator waiting" }
	}
	before := readCounters()
	return func() string { return readCounters().crowdingSince(before) }
}
