package web

import (
	"context"
	"encoding/json"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"go.opentelemetry.io/otel/attribute"

	"github.com/selfperf/selfperf/internal/test/e2e/load"
	"github.com/selfperf/selfperf/internal/test/testenv"
	"github.com/selfperf/selfperf/profiler"
)

// goToolPprof runs the tool, and returns what it printed and whether it succeeded.
func goToolPprof(t *testing.T, args ...string) (string, bool) {
	t.Setenv("PPROF_TMPDIR", t.TempDir())
	// By default the tool waits only 5.5 s more than a recording of one, too little on a crowded machine.
	args = append([]string{"tool", "pprof", "-timeout=300"}, args...)
	out, err := exec.CommandContext(t.Context(), testenv.Tool(t, "go"), args...).CombinedOutput()
	return string(out), err == nil
}

func TestGoToolPprofOnRealProfiler(t *testing.T) {
	t.Setenv("OTEL_PROFILES_EXPORTER", "none")
	p, err := profiler.Start()
	if err != nil {
		t.Fatal(err)
	}
	var busy sync.WaitGroup
	t.Cleanup(func() {
		busy.Wait()
		if err := p.Stop(context.Background()); err != nil {
			t.Error(err)
		}
	})
	mux := http.NewServeMux()
	mux.Handle("/debug/profiler/", Handler(p))
	url := serve(t, mux) + "/debug/profiler/"

	// First, as the go command may have to build the tool.
	if out, ok := goToolPprof(t, "-top", url+"profile?seconds=1&event=cpuu"); ok || !strings.Contains(out, `unknown event "cpuu"`) {
		t.Errorf("the tool does not show the handler's message:\n%s", out)
	}
	busy.Go(func() {
		profiler.Do(t.Context(), load.Until, attribute.String("tenant", "acme"))
	})
	// One sample takes 5 ms of CPU time, which a second has on any machine.
	out, ok := goToolPprof(t, "-traces", url+"profile?seconds=1&event=cpu/call-graph=fp/&freq=200")
	for _, want := range []string{"Type: cpu", "load.Until", "acme"} {
		if !ok || !strings.Contains(out, want) {
			t.Fatalf("the output lacks %q:\n%s", want, out)
		}
	}

	var status profiler.Status
	if err := json.Unmarshal([]byte(get(t.Context(), url+"status").body), &status); err != nil {
		t.Fatal(err)
	}
	if !status.Running || len(status.Events) != 1 || status.Events[0].Name != "cpu" {
		t.Errorf("continuous profiling did not go on as it was:\n%v", status)
	}
}

// The tool asks the server for names, at a path that depends on the prefix, and
// gives up on an error.
func TestGoToolPprofOnUnnamedAddresses(t *testing.T) {
	url := serve(t, newHandler(&fake{}))
	for _, prefix := range []string{"/debug/pprof/", "/elsewhere/"} {
		out, ok := goToolPprof(t, "-top", url+prefix+"profile?seconds=1")
		if !ok || !strings.Contains(out, "libstripped.so") || !strings.Contains(out, "main.work") {
			t.Errorf("under %s:\n%s", prefix, out)
		}
	}
}
