//go:build amd64 || arm64

package ticks

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/test/e2e"
	"github.com/selfperf/selfperf/internal/test/e2e/load"
	"github.com/selfperf/selfperf/internal/test/testenv"
	"github.com/selfperf/selfperf/profiler"
)

// advice is what a child has found.
type advice struct {
	Status, Doctor string // the first fix about the kernel's frames
	Named          bool   // its profile has them, with names
}

func giveAdvice(t *testing.T) {
	zero := load.OpenZero(t)
	result := e2e.Profile(t, func() { load.For(200*time.Millisecond, zero.Read) })
	a := advice{Named: result.Events["cpu"].With("vfs_read").Count() > 0}
	if at := slices.IndexFunc(result.Status.Missing, func(g profiler.Gap) bool { return strings.Contains(g.What, "kernel frames") }); at >= 0 {
		a.Status = result.Status.Missing[at].Fix
	}
	for _, f := range slices.Backward(profiler.Doctor().Features) {
		if strings.HasPrefix(f.Name, "kernel ") && !f.Available {
			a.Doctor = f.Fix
		}
	}
	text, _ := json.Marshal(a)
	fmt.Printf("advice: %s\n", text)
}

// follow does the first thing that a fix offers.
func follow(limits testenv.Limits, fix string) testenv.Limits {
	first, _, _ := strings.Cut(strings.ReplaceAll(fix, "; or", ", or"), ", or")
	for name, c := range map[string]uintptr{"CAP_BPF": unix.CAP_BPF, "CAP_PERFMON": unix.CAP_PERFMON, "CAP_SYSLOG": unix.CAP_SYSLOG} {
		if strings.Contains(first, name) {
			limits.Caps = append(slices.Clone(limits.Caps), c)
		}
	}
	if strings.Contains(first, "allow bpf") {
		limits.Calls = slices.DeleteFunc(slices.Clone(limits.Calls), func(call uint32) bool { return call == unix.SYS_BPF })
	}
	return limits
}

// One piece of advice brings the frames, and one more their names.
func TestAdviceLeadsToKernelFrames(t *testing.T) {
	const child = "TICKS_GIVE_ADVICE"
	if os.Getenv(child) != "" {
		giveAdvice(t)
		return
	}
	testenv.Long(t)
	self, _ := os.Executable()
	killing := container
	killing.Action = unix.SECCOMP_RET_KILL_PROCESS
	for name, limits := range (places{
		"nobody": nobody, "container": container, "systemd": killing, "only CAP_PERFMON": {Nobody: true, Caps: []uintptr{unix.CAP_PERFMON}},
	}) {
		for step := 0; ; step++ {
			cmd := limits.Command(t, self, "-test.run=^"+t.Name()+"$")
			cmd.Env = append(cmd.Env, child+"=1", "TMPDIR="+testenv.OpenDir(t))
			out, err := cmd.CombinedOutput()
			var a advice
			if found := regexp.MustCompile(`advice: (.*)`).FindSubmatch(out); err != nil || found == nil || json.Unmarshal(found[1], &a) != nil {
				t.Fatalf("%s: %v\n%s", name, err, out)
			}
			if a.Status != a.Doctor || a.Named != (a.Status == "") || step == 2 && !a.Named {
				t.Fatalf("%s, after %d steps: %+v", name, step, a)
			}
			if a.Named {
				break
			}
			limits = follow(limits, a.Status)
		}
	}
}
