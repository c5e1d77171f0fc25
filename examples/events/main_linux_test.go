package main

import (
	"runtime"
	"strings"
	"testing"

	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/platform/host"
	"github.com/selfperf/selfperf/internal/test/testenv"
)

// need ends the test unless this process can sample all the events.
func need(t *testing.T, list string) {
	events, err := event.Parse(list)
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range events {
		if e.Kind == event.CPU || e.Kind == event.Runtime {
			continue
		}
		if err := host.Check().Try(e); err != nil && e.Kind == event.Hardware {
			testenv.LacksHardware(t, "%s: %v", e.Name, err)
		} else if err != nil {
			testenv.Lacks(t, "%s: %v", e.Name, err)
		}
	}
}

func TestTopics(t *testing.T) {
	wanted := map[string][]string{
		"modes":      {"call-graph dwarf", "call-graph fp", "main.compute"},
		"software":   {"context-switches:", "main.sleep"},
		"hardware":   {"instructions:", "main.compute"},
		"tracepoint": {"syscalls:sys_enter_write: ", "main.write"},
		"flood":      {"page-faults:", "main.touch"},
		"lbr":        {"call-graph lbr", "main.compute"},
		"threads":    {"main.hash"},
		"off-cpu":    {"off-cpu:", "main.sleep"},
		"runtime":    {"main.touch", "main.wait"},
	}
	for _, topic := range topics() {
		t.Run(topic.name, func(t *testing.T) {
			if topic.name == "tracepoint" && host.Check().Tracefs() != nil && !(testenv.Limits{Tracefs: true}).Inside(t) {
				return
			}
			need(t, topic.events)
			runtime.LockOSThread() // so that the load is on a thread that is sampled from the start
			defer runtime.UnlockOSThread()
			testenv.Measure(t, func(m *testenv.Measurement) {
				var out strings.Builder
				if err := run(t.Context(), topic, &out); err != nil {
					t.Fatal(err)
				}
				// In a test, package main goes by its path.
				got := strings.ReplaceAll(out.String(), "events.", "main.")
				for _, want := range wanted[topic.name] {
					if !strings.Contains(got, want) {
						m.Errorf("%q is not in\n%s", want, got)
					}
				}
			})
		})
	}
}
