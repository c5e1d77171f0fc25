//go:build amd64 || arm64

package perf

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/event"
)

func parse(t *testing.T, spec string) event.Event {
	t.Helper()
	events, err := event.Parse(spec)
	must(t, err)
	return events[0]
}

// hybrid is a machine with two kinds of core.
func hybrid() Catalog {
	root := fstest.MapFS{
		"sys/kernel/tracing/events/enable":                {},
		"sys/kernel/tracing/events/sched/enable":          {},
		"sys/kernel/tracing/events/sched/sched_switch/id": {Data: []byte("316\n")},
		"sys/kernel/tracing/events/Mixed/Case/id":         {Data: []byte("7\n")},
	}
	for file, text := range map[string]string{
		"software/type": "1", "cpu_atom/type": "10", "cpu_atom/cpus": "8-15", "cpu_core/type": "4", "cpu_core/cpus": "0-7",
		"cpu_core/caps/branches": "32", "cpu_core/format/event": "config:0-7,32-35", "cpu_core/format/umask": "config:8-15",
		"cpu_core/format/edge": "config:18", "cpu_core/format/ldlat": "config1:0-15", "cpu_core/format/odd": "config9:0",
		"cpu_core/events/mem-loads": "event=0xcd,umask=0x1,ldlat=3", "cpu_core/events/mem-loads.scale": "1",
	} {
		root[devices+"/"+file] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return Catalog{root}
}

func TestResolve(t *testing.T) {
	type selector = [3]uint64 // type, config, config1
	for spec, want := range map[string][]selector{
		"cpu":                            {{1, 1}},
		"sched:sched_switch":             {{2, 316}},
		"Mixed:Case":                     {{2, 7}},
		"instructions":                   {{0, 10<<32 | 1}, {0, 4<<32 | 1}},
		"LLC-loads":                      {{3, 10<<32 | 2}, {3, 4<<32 | 2}},
		"r1a8":                           {{10, 0x1a8}, {4, 0x1a8}},
		"cpu_atom/instructions/":         {{0, 10<<32 | 1}},
		"cpu_core/event=0x1c0,edge/":     {{4, 1<<32 | 1<<18 | 0xc0}},
		"cpu_core/ldlat=4,mem-loads/":    {{4, 0x1cd, 4}},
		"cpu_core/config=5,config1=0x6/": {{4, 5, 6}},
	} {
		attrs, err := hybrid().Resolve(parse(t, spec))
		var got []selector
		for _, attr := range attrs {
			got = append(got, selector{uint64(attr.Type), attr.Config, attr.Ext1})
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %#x, %v; want %#x", spec, got, err, want)
		}
	}
}

func TestResolveSampling(t *testing.T) {
	attrs, err := hybrid().Resolve(parse(t, "cycles/freq=500,call-graph=lbr/upp"))
	must(t, err)
	const set, unset = unix.PerfBitFreq | unix.PerfBitExcludeKernel | unix.PerfBitPreciseIPBit2, unix.PerfBitExcludeUser | unix.PerfBitPreciseIPBit1
	if a := attrs[1]; a.Sample != 500 || a.Bits&(set|unset) != set || a.Branch_sample_type != 0xc801 || a.Sample_type != 0x906 {
		t.Errorf("got %#v", a)
	}
}

func TestResolveErrors(t *testing.T) {
	for spec, want := range map[string]string{
		"shed:sched_switch":       `did you mean "sched"?`,
		"sched:sched_swich":       `did you mean "sched_switch"?`,
		"cpu/event=1/":            `unknown PMU "cpu"; did you mean "cpu_atom"? (valid: cpu_atom, cpu_core, software)`,
		"cpu_core/mem-load/":      `did you mean "mem-loads"?`,
		"cpu_core/event=1,umas/":  `did you mean "umask"?`,
		"cpu_core/event=0x1000/":  "too large",
		"cpu_core/event=1,odd=1/": "not supported",
		"wall":                    "not an event of the kernel",
	} {
		if _, err := hybrid().Resolve(parse(t, spec)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", spec, err, want)
		}
	}
	empty := Catalog{fstest.MapFS{}}
	if _, err := empty.Resolve(parse(t, "sched:sched_switch")); !errors.Is(err, ErrNoTracefs) {
		t.Errorf("without tracefs: %v", err)
	}
	if attrs, err := empty.Resolve(parse(t, "cycles")); len(attrs) != 1 {
		t.Errorf("without sysfs: %v, %v", attrs, err)
	}
}

func TestLists(t *testing.T) {
	c := hybrid()
	if got := c.CorePMUs(); !slices.Equal(got, []PMU{{"cpu_atom", 10, 0}, {"cpu_core", 4, 32}}) {
		t.Fatalf("the PMUs are %v", got)
	}
	if got := append(c.NamedEvents(c.CorePMUs()[1]), c.Tracepoints()...); !slices.Equal(got, []string{"mem-loads", "Mixed:Case", "sched:sched_switch"}) {
		t.Errorf("the events are %v", got)
	}
}
