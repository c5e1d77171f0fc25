package main

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

func goTool(args ...string) (string, error) {
	out, err := exec.Command("go", args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("go %s, which must run in internal/test/bench: %w: %s", args[0], err, out)
	}
	return string(out), nil
}

// unwind runs that package's own benchmark, which has libunwind beside it.
func (b *bench) unwind() error {
	out, err := goTool("test", "-run=^$", "-bench=WarmWalk", "-count=3", "-benchtime="+(b.length/60).String(), "github.com/selfperf/selfperf/unwind")
	if err != nil {
		return err
	}
	if !strings.Contains(out, "x-unw_step") {
		return fmt.Errorf("the benchmark needs gcc and libunwind-dev: %s", out)
	}
	b.head("ns a frame", "against unw_step", "against unw_backtrace")
	for line := range strings.Lines(out) {
		values, fields := make(map[string]string), strings.Fields(line)
		for i := 1; i < len(fields); i++ {
			values[fields[i]] = fields[i-1]
		}
		if ns := values["cpu-ns/frame"]; ns != "" {
			b.line(ns, values["x-unw_step"], values["x-unw_backtrace"])
		}
	}
	return nil
}

func (b *bench) size() error {
	b.head("build", "MB without", "MB added", "modules added")
	for _, ldflags := range []string{"", "-s -w"} {
		without, had, err := b.build("without", ldflags)
		if err != nil {
			return err
		}
		with, has, err := b.build("with", ldflags)
		if err != nil {
			return err
		}
		var added []string
		for _, module := range has.Deps {
			if !strings.Contains(had.String(), "\t"+module.Path+"\t") {
				added = append(added, module.Path)
			}
		}
		b.line(fmt.Sprintf("`-ldflags=%q`", ldflags), fmt.Sprintf("%.2f", without/1e6), fmt.Sprintf("%.2f", (with-without)/1e6), strings.Join(added, ", "))
	}
	return nil
}

// build returns the size of a program of testdata, in bytes.
func (b *bench) build(name, ldflags string) (float64, *buildinfo.BuildInfo, error) {
	path := filepath.Join(b.dir, name)
	if _, err := goTool("build", "-ldflags="+ldflags, "-o", path, "./testdata/"+name); err != nil {
		return 0, nil, err
	}
	stat, err := os.Stat(path)
	if err != nil {
		return 0, nil, err
	}
	info, err := buildinfo.ReadFile(path)
	return float64(stat.Size()), info, err
}
