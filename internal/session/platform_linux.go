//go:build amd64 || arm64

package session

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/engine/budget"
	"github.com/selfperf/selfperf/internal/engine/sampler"
	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/platform/host"
	"github.com/selfperf/selfperf/internal/platform/memory"
)

// platform is the part of a session that only Linux on amd64 and arm64 has.
type platform struct {
	rights    *host.Rights
	layout    *goruntime.Layout
	layoutErr error
	memory    *memory.Reader
	env       *sampler.Env // made for the first stream that needs it

	kernelNames []engine.Gap // why kernel frames have none
}

// open returns a reader of our own memory, or nil.
func (p *platform) open(cfg Config) io.ReaderAt {
	p.rights, p.kernelNames = checkRights(cfg.Engine)
	p.layout, p.layoutErr = goruntime.Load()
	p.memory, _ = memory.Open(p.rights.Safe.ProcessVMReadv == nil) // mappings count what they cannot read
	return p.reader()
}

func (p *platform) reader() io.ReaderAt {
	if p.memory == nil {
		return nil
	}
	return p.memory
}

// checkRights finds out again what the process may do. That takes a while, so it runs without the mutex.
func (s *Session) checkRights() {
	rights, kernelNames := checkRights(s.cfg.Engine)
	s.locked(func() { s.platform.rights, s.platform.kernelNames = rights, kernelNames })
}

func checkRights(engineName string) (rights *host.Rights, kernelNames []engine.Gap) {
	// A machine's first perf event takes the kernel some time, so try none in vain.
	if engineName == engine.Timer || engineName == engine.Runtime {
		return host.Settings(), nil
	}
	if rights = host.Check(); rights.Kernel != nil && !rights.Caps.BPF() {
		return rights, nil
	}
	if err := rights.KernelSymbols(); err != nil {
		kernelNames = []engine.Gap{rights.Explain("names of kernel frames", err)}
	}
	return rights, kernelNames
}

func (p *platform) openSampler(s *Session, st *stream, limits budget.Limits, recorderBytes int) (engine.Stream, error) {
	err := p.layoutErr
	if err == nil && p.env == nil {
		p.env, err = sampler.NewEnv(s.poller, s.maps, p.layout, p.reader(), p.rights)
	}
	if err != nil {
		return nil, fmt.Errorf("the %s engine cannot sample %s: %w", s.cfg.Engine, st.event.Name, err)
	}
	source, err := p.env.Open(sampler.Config{
		Event: st.event, Engine: s.cfg.Engine, Rights: p.rights, Sink: st, RecorderBytes: recorderBytes,
		Budget: limits,
	})
	if err != nil {
		return nil, err
	}
	return source, nil
}

// mayUseTimers returns an error if runtime/pprof's timers would kill the process.
func (p *platform) mayUseTimers() error {
	if err := p.rights.Safe.TimerCreate; errors.Is(err, host.ErrFatal) {
		return p.rights.Refusal(err)
	}
	return nil
}

func (p *platform) poll() time.Duration {
	if p.env == nil {
		return time.Hour
	}
	return p.env.Poll()
}

func (p *platform) nameThreads(tids map[int32]bool) map[int32]string {
	if p.env == nil {
		return nil
	}
	names := make(map[int32]string, len(tids))
	for tid := range tids {
		if name := p.env.ThreadName(tid); name != "" {
			names[tid] = name
		}
	}
	return names
}

func (p *platform) kernelNameGaps() []engine.Gap { return p.kernelNames }

// release returns what is to be closed.
func (p *platform) release() platform {
	open := *p
	p.env = nil
	return open
}

// close is for a copy that the session no longer has, since it may wait until ctx is done.
func (p *platform) close(ctx context.Context) {
	if p.env != nil {
		p.env.Close(ctx)
	}
	if p.memory != nil {
		_ = p.memory.Close()
	}
}

// timeOf returns the CPU time of f.
func timeOf(f func()) time.Duration { return clock.CPUTimeOf(f) }

func (*platform) wakeFD(s *Session) int { return s.poller.WakeFD() }

// goroutines returns the runtime's list, or nil.
func (p *platform) goroutines() *goruntime.Goroutines {
	if p.layout == nil {
		return nil
	}
	list, _ := goruntime.LoadGoroutines(p.layout) // the streams that need it say why not
	return list
}
