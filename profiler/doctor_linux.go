//go:build amd64 || arm64

package profiler

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/selfperf/selfperf/internal/engine/probe/bpf"
	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/platform/host"
)

func examine() findings {
	r := host.Check()
	layout, errLayout := goruntime.Load()
	errPerf := cmp.Or(errLayout, r.Perf)
	return findings{
		settings:      ", " + r.String(),
		bpf:           cmp.Or(errLayout, tryBPF(r, layout), r.Kernel),
		perf:          errPerf,
		timer:         cmp.Or(errLayout, r.Timers()),
		runtime:       r.Safe.TimerCreate, // runtime/pprof calls it too, but survives a refusal
		kernelFrames:  cmp.Or(errPerf, r.Kernel),
		kernelSymbols: r.KernelSymbols(),
		tracepoints:   cmp.Or(errPerf, r.Tracefs()),
		hardware:      cmp.Or(errPerf, r.PMU()),
		lbr:           cmp.Or(errPerf, r.PMU(), r.LBR()),
		explain: func(err error) (why, fix string) {
			if errors.Is(err, errLayout) {
				return fmt.Sprint("the runtime of this Go release failed the check of its layout: ", err), "update selfperf, or build with a Go release that it supports"
			}
			gap := r.Explain("", err)
			return gap.Why, gap.Fix
		},
	}
}

// tryBPF loads the real probe, and attaches it to nothing.
func tryBPF(r *host.Rights, layout *goruntime.Layout) error {
	if r.Safe.BPF != nil || layout == nil {
		return r.Safe.BPF
	}
	probe, err := bpf.Load(bpf.Config{Layout: layout, KernelFrames: true})
	if errno, _ := errors.AsType[syscall.Errno](err); errno == syscall.EPERM || errno == syscall.ENOSYS {
		return os.NewSyscallError("bpf", errno)
	}
	if err == nil {
		probe.Close()
	}
	return err
}

func kernelEvents() []string {
	if _, err := goruntime.Load(); err != nil {
		return nil
	}
	return host.Check().Events()
}
