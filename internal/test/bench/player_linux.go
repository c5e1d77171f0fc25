package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/test/bench/load"
)

// player is the parent's side of a child, and what was measured of it.
type player struct {
	setup
	cmd       *exec.Cmd // the child, or perf record above it
	asks      io.WriteCloser
	replies   *json.Decoder
	stderr    bytes.Buffer
	hello     reply
	client    *load.Client // nil unless the load is a server
	recording string       // of perf record

	turns         int           // warm-up included
	warmUp        time.Duration // its CPU time
	blocks        []block
	before, after reply // the status around the blocks
	rss, peakRSS  int64
	script        time.Duration // CPU time of perf script, for all turns
	scripted      int           // samples that it printed
}

// block is one stretch of the measurement. In it, all players had as many turns.
type block struct {
	turns     int
	wall, cpu time.Duration
	inTurns   struct{ wall, cpu time.Duration } // of a busy match
	latencies []time.Duration
}

func (b *bench) launch(s setup) (*player, error) {
	s.Sink = b.sink.newURL()
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	p := &player{setup: s, cmd: exec.Command(self)}
	if mode, ok := map[string]string{perfFP: "fp", perfDWARF: "dwarf"}[s.Profiler]; ok {
		p.recording = filepath.Join(b.dir, s.Profiler+".data")
		p.cmd = exec.Command("perf", "record", "--quiet", "--no-buildid", "--no-buildid-cache", "--no-bpf-event",
			"-e", "cpu-clock", "-F", strconv.Itoa(cmp.Or(s.Rate, 99)), "--call-graph", mode, "-o", p.recording, "--", self)
	}
	text, _ := json.Marshal(s) // it has only strings and numbers
	p.cmd.Env = append(b.environment(), childVariable+"="+string(text),
		"OTEL_EXPORTER_OTLP_ENDPOINT="+s.Sink, "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf")
	p.cmd.Stderr = &p.stderr
	if p.asks, err = p.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	out, err := p.cmd.StdoutPipe()
	if err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	p.replies = json.NewDecoder(out)
	if err = p.replies.Decode(&p.hello); err == nil && p.hello.Addr != "" {
		p.client, err = load.Dial(s.Load, p.hello.Addr)
	}
	if err != nil {
		return nil, cmp.Or(p.end(), err)
	}
	return p, nil
}

// environment leaves out the caller's settings of profilers, proxies and debuginfod.
func (b *bench) environment() []string { return []string{"PATH=" + os.Getenv("PATH"), "HOME=" + b.dir} }

func (p *player) ask(what byte) (r reply, err error) {
	if _, err = p.asks.Write([]byte{what}); err == nil {
		err = p.replies.Decode(&r)
	}
	return r, err
}

// turn has the child do a fixed amount of work.
func (p *player) turn(into *block) (err error) {
	p.turns++
	into.turns++
	if p.client != nil {
		into.latencies, err = p.client.Turn(into.latencies)
	} else {
		var r reply
		r, err = p.ask(askTurn)
		into.latencies = append(into.latencies, r.Timed...)
	}
	return err
}

// longTurn is ten turns, which it times.
func (p *player) longTurn(into *block) error {
	began := time.Now()
	before, err := p.cpu()
	for i := 0; i < 10 && err == nil; i++ {
		err = p.turn(into)
	}
	after, failure := p.cpu()
	into.inTurns.cpu += after - before
	into.inTurns.wall += time.Since(began)
	return errors.Join(err, failure)
}

// cpu returns the CPU time of all the child's threads, and of perf record.
func (p *player) cpu() (total time.Duration, err error) {
	for _, pid := range slices.Compact([]int{p.hello.PID, p.cmd.Process.Pid}) {
		const schedClock = 2 // as in the kernel's make_process_cpuclock
		var t unix.Timespec
		err = errors.Join(err, unix.ClockGettime(int32(^pid<<3|schedClock), &t))
		total += time.Duration(t.Nano())
	}
	return total, err
}

// character describes the load of a child that has ended, by the kernel's own count.
func (p *player) character() string {
	state := p.cmd.ProcessState
	usage, cpu := state.SysUsage().(*syscall.Rusage), state.UserTime()+state.SystemTime()
	return fmt.Sprintf("%.0f%%, %.0f", 100*state.SystemTime().Seconds()/cpu.Seconds(), float64(usage.Nvcsw+usage.Nivcsw)/cpu.Seconds())
}

// memory returns a field of the child's status, in bytes.
func (p *player) memory(field string) (int64, error) {
	var kb int64
	_, err := fmt.Sscan(procField(fmt.Sprintf("/proc/%d/status", p.hello.PID), field), &kb)
	return kb << 10, err
}

func (p *player) end() error {
	if p.client != nil {
		p.client.Close()
	}
	_ = p.asks.Close()
	if err := p.cmd.Wait(); err != nil {
		return fmt.Errorf("%s: %w: %s", p.Profiler, err, bytes.TrimSpace(p.stderr.Bytes()))
	}
	return nil
}

// finish ends the child, and makes sure that its profiler did its job.
func (b *bench) finish(p *player) error {
	if err := p.end(); err != nil {
		return err
	}
	if p.recording != "" {
		return b.script(p)
	}
	exports := strings.HasPrefix(p.Profiler, pyroscopeGo) || p.after.Status != nil && p.after.Status.Running
	if exports && p.turns > 0 && b.sink.count(p.Sink) == 0 {
		return fmt.Errorf("%s exported nothing: %s", p.Profiler, p.stderr.Bytes())
	}
	return nil
}

// script unwinds and names perf's recording. Like selfperf, it expands inlined frames.
func (b *bench) script(p *player) error {
	defer os.Remove(p.recording)
	var samples paragraphs
	var stderr bytes.Buffer
	cmd := exec.Command("perf", "script", "-i", p.recording)
	cmd.Env, cmd.Stdout, cmd.Stderr = b.environment(), &samples, &stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("perf script: %w: %s", err, stderr.Bytes())
	}
	if samples.count == 0 {
		return fmt.Errorf("%s took no sample: %s", p.Profiler, p.stderr.Bytes())
	}
	p.script, p.scripted = cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime(), samples.count
	return nil
}

// paragraphs counts empty lines.
type paragraphs struct {
	count int
	last  byte
}

func (p *paragraphs) Write(text []byte) (int, error) {
	for _, c := range text {
		if c == '\n' && p.last == '\n' {
			p.count++
		}
		p.last = c
	}
	return len(text), nil
}
