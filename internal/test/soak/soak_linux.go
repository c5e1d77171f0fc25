//go:build amd64 || arm64

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/selfperf/selfperf/profiler"
)

// soak is the parent of the children.
type soak struct {
	duration, slice, patience time.Duration
	parallel, round           int
	only                      *regexp.Regexp
	out                       io.Writer

	mu       sync.Mutex
	totals   map[profiler.Engine]*total
	failures int
	skipped  []string
}

// total is what children have done.
type total struct {
	result
	children  int64
	wall, cpu time.Duration
}

func (t *total) add(other total) {
	t.Steps, t.Samples, t.Starts = t.Steps+other.Steps, t.Samples+other.Samples, t.Starts+other.Starts
	t.children, t.wall, t.cpu = t.children+other.children, t.wall+other.wall, t.cpu+other.cpu
}

func (s *soak) run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "soak")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	// Children that are nobody load libraries from it. Those of one user share a folder of history.
	history := filepath.Join(dir, "history")
	if err := errors.Join(os.Chmod(dir, 0o755), os.Mkdir(history, 0o755), os.Chmod(history, os.ModeSticky|0o777)); err != nil {
		return err
	}
	jobs, err := s.plan(ctx, dir)
	if err != nil {
		return err
	}
	s.totals = make(map[profiler.Engine]*total)
	queue := make(chan job)
	var workers sync.WaitGroup
	for range s.parallel {
		workers.Go(func() {
			for j := range queue {
				done, err := s.watch(j.command(), j.Slice)
				s.note(j, done, err)
			}
		})
	}
	more := func(i int) bool { return i < len(jobs) }
	if end := time.Now().Add(s.duration); s.duration > 0 {
		more = func(int) bool { return time.Now().Before(end) }
	}
	for i := 0; more(i) && ctx.Err() == nil; i++ {
		j := jobs[i%len(jobs)]
		j.Round = s.round + i/len(jobs)
		queue <- j
	}
	close(queue)
	workers.Wait()
	return s.sumUp()
}

func (s *soak) skip(what string, why error) {
	s.skipped = append(s.skipped, fmt.Sprintf("%s: %v", what, why))
	fmt.Fprintln(s.out, "skipped", s.skipped[len(s.skipped)-1])
}

// engines returns those that can start here.
func (s *soak) engines() (engines []profiler.Engine) {
	for _, engine := range []profiler.Engine{profiler.EngineBPF, profiler.EnginePerf, profiler.EngineTimer, profiler.EngineRuntime} {
		p, err := profiler.Start(job{Engine: engine}.options("")...)
		if err = errors.Join(err, p.Stop(context.Background())); err != nil {
			s.skip(string(engine), err)
		} else {
			engines = append(engines, engine)
		}
	}
	return engines
}

// plan returns the jobs of one round, and builds what they need in dir.
func (s *soak) plan(ctx context.Context, dir string) (jobs []job, err error) {
	engines := s.engines()
	if errNoC != nil {
		s.skip("the scenarios in C and C++", errNoC)
	}
	for index, sc := range scenarios() {
		var wanted []job
		for _, engine := range engines {
			if j := (job{Scenario: sc.name, Index: index, Engine: engine, Slice: s.slice, Dir: dir}); s.only.MatchString(j.name()) {
				wanted = append(wanted, j)
			}
		}
		if len(wanted) > 0 && sc.needs != nil {
			if err := sc.needs(ctx, dir); errors.Is(err, exec.ErrNotFound) || errors.Is(err, errNotRoot) {
				s.skip(sc.name, err)
				continue
			} else if err != nil {
				return nil, err
			}
		}
		jobs = append(jobs, wanted...)
	}
	if len(jobs) == 0 {
		return nil, fmt.Errorf("nothing that can run matches %q", s.only)
	}
	return jobs, nil
}

func (s *soak) note(j job, done total, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.totals[j.Engine] == nil {
		s.totals[j.Engine] = new(total)
	}
	s.totals[j.Engine].add(done)
	if err != nil {
		s.failures++
		fmt.Fprintf(s.out, "FAIL %v: %v\n", j, err)
	} else {
		fmt.Fprintf(s.out, "ok   %v: %d steps, %d samples, %v of CPU\n", j, done.Steps, done.Samples, done.cpu.Round(time.Millisecond))
	}
}

func (s *soak) sumUp() error {
	table := tabwriter.NewWriter(s.out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "engine\tchildren\ttime\tCPU time\tstarts\tchecked steps\tsamples\t")
	row := func(name profiler.Engine, t *total) {
		fmt.Fprintf(table, "%s\t%d\t%v\t%v\t%d\t%d\t%d\t\n", name, t.children, t.wall.Round(time.Second), t.cpu.Round(time.Second), t.Starts, t.Steps, t.Samples)
	}
	var all total
	for _, engine := range slices.Sorted(maps.Keys(s.totals)) {
		row(engine, s.totals[engine])
		all.add(*s.totals[engine])
	}
	row("all", &all)
	if s.failures > 0 {
		return errors.Join(table.Flush(), fmt.Errorf("%d of %d children failed", s.failures, all.children))
	}
	return table.Flush()
}
