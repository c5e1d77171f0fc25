package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/test/bench/load"
)

// bench is one run of the command.
type bench struct {
	out       io.Writer
	length    time.Duration
	interval  time.Duration
	loads     []string
	profilers []string
	dir       string // for perf's recordings and for binaries
	sink      *sink
}

// row is one measurement, which prints a table.
type row struct {
	name, title string
	run         func(*bench) error
}

func rows() []row {
	return []row{
		{"service", "HTTP service with export included", (*bench).service},
		{"busy", "The same, never at rest", (*bench).busy},
		{"nats", "nats-server", (*bench).nats},
		{"compute", "Compute at 99 Hz", (*bench).compute},
		{"matrix", "CPU time of each load, as a ratio to no profiler", (*bench).matrix},
		{"go-sample", "One sample in Go, at 10 kHz", (*bench).goSample},
		{"c-sample", "One sample in C, named and exported", (*bench).cSample},
		{"tick", "One sample on the tick", (*bench).tick},
		{"idle", "An idle process with 100 goroutines", (*bench).idle},
		{"slow", "20,000 requests a second, all slow", (*bench).slow},
		{"large", "Large runtime profiles", (*bench).large},
		{"wall", "Wall time of 10,000 idle goroutines", (*bench).wall},
		{"start", "Start", (*bench).start},
		{"tags", "Tags", (*bench).tags},
		{"unwind", "A warm DWARF step", (*bench).unwind},
		{"size", "Added to a binary that has net/http and the otel SDK", (*bench).size},
	}
}

func main() {
	log.SetFlags(0)
	if serveIfChild() {
		return
	}
	if err := run(os.Args[1:], os.Stdout); err != nil && !errors.Is(err, flag.ErrHelp) {
		log.Fatal(err)
	}
}

func run(args []string, out io.Writer) (err error) {
	var all []string
	for _, r := range rows() {
		all = append(all, r.name)
	}
	b := &bench{out: out, loads: load.Names(), profilers: matrixProfilers()}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	choose(flags, "rows", "what to measure", &all)
	choose(flags, "loads", "the loads of the matrix", &b.loads)
	choose(flags, "profilers", "the profilers of the matrix", &b.profilers)
	flags.DurationVar(&b.length, "time", 30*time.Second, "how long one load is measured; other rows scale with it")
	flags.DurationVar(&b.interval, "interval", 10*time.Second, "how often profilers export")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if b.interval <= 0 || b.length < b.interval || flags.NArg() > 0 {
		return errors.New("want only flags, a positive -interval, and a -time that is no shorter")
	}
	if b.dir, err = os.MkdirTemp("", "selfperf-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	b.sink = newSink()
	defer b.sink.Close()

	fmt.Fprintln(out, machine())
	for _, r := range rows() {
		if slices.Contains(all, r.name) {
			fmt.Fprintf(out, "\n## %s\n\n", r.title)
			if failure := r.run(b); failure != nil {
				fmt.Fprintln(out, "not measured:", failure)
				err = errors.Join(err, fmt.Errorf("%s: %w", r.name, failure))
			}
		}
	}
	return err
}

// choose defines a flag that narrows a list.
func choose(flags *flag.FlagSet, name, usage string, list *[]string) {
	known := *list
	flags.Func(name, usage+": some of "+strings.Join(known, ","), func(value string) error {
		*list = strings.Split(value, ",")
		for _, item := range *list {
			if !slices.Contains(known, item) {
				return fmt.Errorf("%q is not one of %s", item, strings.Join(known, ", "))
			}
		}
		return nil
	})
}

func machine() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // it cannot fail
	loadavg, _ := os.ReadFile("/proc/loadavg")
	recent, _, _ := strings.Cut(string(loadavg), " ")
	return fmt.Sprintf("%d x %s, Linux %s, %s, load average %s", runtime.NumCPU(),
		procField("/proc/cpuinfo", "model name"), unix.ByteSliceToString(name.Release[:]), runtime.Version(), recent)
}

// procField returns what follows "key:" in a file of /proc, or "".
func procField(path, key string) string {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if k, value, _ := strings.Cut(line, ":"); strings.TrimSpace(k) == key {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// head begins a table in Markdown.
func (b *bench) head(cells ...string) {
	b.line(cells...)
	fmt.Fprintln(b.out, strings.Repeat("|---", len(cells))+"|")
}

func (b *bench) line(cells ...string) { fmt.Fprintln(b.out, "|", strings.Join(cells, " | "), "|") }
