package main

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"
)

// start runs the example, and returns functions that read what it has printed and
// that wait for its end.
func start(ctx context.Context, t *testing.T, d time.Duration, folder string, serve bool) (output func() string, wait func()) {
	file, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	if err != nil {
		t.Fatal(err)
	}
	stdout, done := os.Stdout, make(chan error)
	os.Stdout = file
	go func() { done <- run(ctx, d, folder, serve) }()
	return func() string { return read(t, file.Name()) }, func() {
		err := <-done
		os.Stdout = stdout
		file.Close()
		if err != nil {
			t.Fatal(err)
		}
	}
}

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// lacks says what a run should have shown and did not, or "".
func lacks(t *testing.T, output, folder string) string {
	wanted := []string{`Engine: \w+`, `Hottest Go stack.*\n  tags`, `go tool pprof .*profile.pb.gz`,
		`GET /price/\{tenant\} .*mutex in \S+lookUpPrice, held by \S+reloadPrices`}
	routes := map[string]string{"service.discount": "/discount/{tenant}", "service.backup": "/backup/{tenant}"}
	if loadZlib() == nil {
		routes["service.archive"] = "/archive/{tenant}"
		if !strings.Contains(output, "Engine: runtime") {
			routes["compress2"] = "/archive/{tenant}"
			wanted = append(wanted, `Hottest C stack.*\n  tags.*\n  C `)
		}
	}
	if strings.Contains(output, "Engine: bpf") && !strings.Contains(output, "Missing") {
		wanted = append(wanted, `Hottest kernel stack.*\n  tags.*\n  kernel `)
	}
	for _, pattern := range wanted {
		if !regexp.MustCompile(pattern).MatchString(output) {
			return pattern
		}
	}

	p, err := profile.ParseData([]byte(read(t, filepath.Join(folder, "profile.pb.gz"))))
	if err != nil {
		t.Fatal(err)
	}
	page := read(t, filepath.Join(folder, "profile.html"))
	for function, route := range routes {
		found := false
		for _, s := range p.Sample {
			found = found || s.HasLabel("http.route", route) && len(s.Label["tenant"]) == 1 && strings.Contains(describe(s), function)
		}
		if !found || !strings.Contains(page, function+`"`) {
			return function + " with its tags"
		}
	}
	return ""
}

func TestReport(t *testing.T) {
	// A busy machine may not get through every route in two seconds. Then run longer.
	for d := 2 * time.Second; ; d *= 2 {
		folder := filepath.Join(t.TempDir(), "new")
		output, wait := start(t.Context(), t, d, folder, false)
		wait()
		lack := lacks(t, output(), folder)
		if lack == "" {
			return
		}
		if d > 30*time.Second {
			t.Fatalf("the run lacks %s:\n%s", lack, output())
		}
		t.Logf("a run of %v lacks %s", d, lack)
	}
}

func TestServe(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	output, wait := start(ctx, t, 100*time.Millisecond, t.TempDir(), true)
	defer wait()
	defer interrupt()
	serving := regexp.MustCompile(`Serving (\S+) until`)
	for deadline := time.Now().Add(time.Minute); !serving.MatchString(output()); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it does not serve:\n%s", output())
		}
	}
	for _, route := range []string{"", "slow", "profile?seconds=0.1"} {
		if err := get(serving.FindStringSubmatch(output())[1] + route); err != nil {
			t.Error(err)
		}
	}
}
