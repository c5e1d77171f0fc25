//go:build amd64 || arm64

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/selfperf/selfperf/profiler"
)

// starter is a file that is laid over a package's tests. The variable is inherited, so
// the test binary's own children are profiled too, unless a test gives them none.
const starter = `package %[1]s_test

import (
	"context"
	"log/slog"
	"os"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/profiler"
)

type soakExporter struct{}

func (soakExporter) Export(context.Context, *exporter.Batch) error { return nil }
func (soakExporter) Shutdown(context.Context) error                { return nil }

func init() {
	if os.Getenv("SELFPERF_ENGINE") == "" {
		return
	}
	if _, err := profiler.Start(profiler.WithExporter(soakExporter{}), profiler.WithLogger(slog.New(slog.DiscardHandler))); err != nil {
		panic(err)
	}
	// The children of net/http's tests fail if any goroutine runs at their end.
	if %[1]q == "http" {
		os.Unsetenv("SELFPERF_ENGINE")
	}
}
`

// runStdlib fails if a test's verdict with the profiler is not the one without it. The
// tests run with -short, which keeps them off the network.
func (s *soak) runStdlib(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "soak")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	engines, ran := s.engines(), 0
	for _, pkg := range []string{"net/http", "os/exec", "os/signal", "sync", "time", "runtime/pprof"} {
		wanted := slices.DeleteFunc(slices.Clone(engines), func(e profiler.Engine) bool { return !s.only.MatchString(pkg + "/" + string(e)) })
		if len(wanted) == 0 {
			continue
		}
		suite, err := buildSuite(ctx, dir, pkg)
		if err != nil {
			return err
		}
		plain, _ := suite.run(ctx, "")
		for _, engine := range wanted {
			if pkg == "runtime/pprof" && engine == profiler.EngineRuntime {
				s.skip(pkg+"/"+string(engine), errors.New("that engine holds the CPU profiler which these tests start"))
				continue
			}
			s.compare(ctx, suite, engine, plain)
			ran++
		}
	}
	if s.failures > 0 || ran == 0 {
		return fmt.Errorf("%d of %d runs differ", s.failures, ran)
	}
	return nil
}

func (s *soak) compare(ctx context.Context, suite suite, engine profiler.Engine, plain map[string]string) {
	verdicts, out := suite.run(ctx, engine)
	var differences []string
	for _, test := range slices.Sorted(maps.Keys(plain)) {
		if verdicts[test] != plain[test] && verdicts[test] != "PASS" {
			differences = append(differences, fmt.Sprintf("%s: %q, and %q without the profiler", test, verdicts[test], plain[test]))
		}
	}
	if len(differences) == 0 && len(plain) > 1 {
		fmt.Fprintf(s.out, "ok   %s/%s: %d tests\n", suite.pkg, engine, len(plain)-1)
		return
	}
	s.failures++
	remarks := regexp.MustCompile(`(?m)^(=== |\s*--- (PASS|SKIP)).*\n`).ReplaceAllString(out, "")
	fmt.Fprintf(s.out, "FAIL %s/%s:\n\t%s\n%s\n", suite.pkg, engine, strings.Join(differences, "\n\t"), remarks[max(0, len(remarks)-8<<10):])
}

// suite is the tests of one package, compiled with the starter.
type suite struct{ pkg, source, binary string }

func buildSuite(ctx context.Context, dir, pkg string) (suite, error) {
	source, err := exec.CommandContext(ctx, "go", "list", "-f", "{{.Dir}}", pkg).Output()
	if err != nil {
		return suite{}, fmt.Errorf("go list %s: %w", pkg, err)
	}
	s := suite{pkg, strings.TrimSpace(string(source)), filepath.Join(dir, path.Base(pkg)+".test")}
	file, overlay := filepath.Join(dir, "starter.go"), filepath.Join(dir, "overlay.json")
	replace, _ := json.Marshal(map[string]map[string]string{"Replace": {filepath.Join(s.source, "soak_test.go"): file}}) // only strings
	for name, data := range map[string][]byte{file: fmt.Appendf(nil, starter, path.Base(pkg)), overlay: replace} {
		if err := os.WriteFile(name, data, 0o600); err != nil {
			return s, err
		}
	}
	if out, err := exec.CommandContext(ctx, "go", "test", "-c", "-vet=off", "-overlay", overlay, "-o", s.binary, pkg).CombinedOutput(); err != nil {
		return s, fmt.Errorf("building the tests of %s: %w\n%s", pkg, err, out)
	}
	return s, nil
}

// run returns the verdict of each test and of the whole, and the output.
func (s suite) run(ctx context.Context, engine profiler.Engine) (map[string]string, string) {
	cmd := exec.CommandContext(ctx, s.binary, "-test.short", "-test.v", "-test.timeout=10m")
	cmd.Dir = s.source
	cmd.Env = append(os.Environ(), "SELFPERF_ENGINE="+string(engine), "SELFPERF_EVENTS=cpu/freq=5003/", "SELFPERF_INTERVAL=1s")
	out, err := cmd.CombinedOutput()
	verdicts := map[string]string{"the whole": "PASS"}
	if err != nil {
		verdicts["the whole"] = "FAIL"
	}
	for _, match := range regexp.MustCompile(`(?m)^--- (PASS|FAIL|SKIP): (\S+)`).FindAllStringSubmatch(string(out), -1) {
		verdicts[match[2]] = match[1]
	}
	return verdicts, string(out)
}
