//go:build amd64 || arm64

package sampler

import (
	"os"

	"github.com/selfperf/selfperf/internal/engine/probe/bpf"
	"github.com/selfperf/selfperf/internal/engine/probe/signal"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/platform/perf"
)

func (s *Stream) openProbe() error {
	switch s.probe {
	case signalProbe:
		return s.openBuffer()
	case bpfProbe:
		return s.loadProgram()
	}
	return nil
}

// signalBufferBytes is address space. Only a reader that is late makes the
// handler touch more than the first pages.
const signalBufferBytes = 14 << 20

func (s *Stream) openBuffer() (err error) {
	if s.deaf {
		return signal.ErrReplaced
	}
	if s.buffer != nil {
		return nil
	}
	ev := s.cfg.Event
	cfg := signal.Config{
		Layout: s.env.layout, WakeFD: s.env.poller.WakeFD(),
		StackSize: ev.StackSize, MaxStack: ev.MaxStack, FramePointers: !unwindsByTable(ev),
		KernelCopy:  s.cfg.Rights.Safe.ProcessVMReadv == nil,
		EverySignal: s.probe == signalProbe && s.rings, SystemTime: s.kernelTicks,
		Bytes: max(signalBufferBytes, s.probeBytes()),
	}
	switch {
	case s.cfg.RecorderBytes != 0:
		cfg.Overwrite, cfg.Bytes = true, s.recorderBufferBytes()
	case cfg.EverySignal:
		// These rings are not polled: an event that sends signals wakes its pollers for
		// each. So the handler says when one may be a quarter full.
		pages, _ := s.ringSizes()
		cfg.WakeEvery = max(1, pages*os.Getpagesize()/4/kernelRecordBytes)
	}
	if s.buffer, err = signal.Open(cfg); err == nil && !cfg.KernelCopy {
		s.trouble("the stacks of threads made by C", s.cfg.Rights.Safe.ProcessVMReadv)
	}
	return err
}

func unwindsByTable(ev event.Event) bool {
	return ev.CallGraph == event.Auto || ev.CallGraph == event.DWARF
}

func (s *Stream) loadProgram() (err error) {
	ev := s.cfg.Event
	cfg := bpf.Config{
		Layout: s.env.layout, StackSize: ev.StackSize, MaxStack: ev.MaxStack, FramePointers: !unwindsByTable(ev),
		KernelFrames: s.kernel, Branches: ev.CallGraph == event.LBR,
		BufferBytes: s.probeBytes(), Overwrite: s.cfg.RecorderBytes != 0,
	}
	if ev.Kind == event.Tracepoint {
		if cfg.Kind = bpf.Tracepoint; isSyscall(ev) {
			cfg.Kind = bpf.SyscallTracepoint
		}
		if s.processWide {
			cfg.Period = int(ev.Period)
		}
	}
	if s.program, err = bpf.Load(cfg); err != nil {
		return err
	}
	if !cfg.Overwrite {
		if err := s.env.poller.Add(s.program.WakeFD()); err != nil {
			return err
		}
	}
	if ev.Kind != event.Tracepoint {
		return nil
	}
	// The program joins the tracepoint, not the event, which can stay disabled.
	if s.anchor, err = perf.Open(&s.attrs[0], 0); err != nil {
		return err
	}
	return s.anchor.SetBPF(s.program.ProgramFD())
}

func (s *Stream) detachProgram() {
	if s.anchor != nil {
		_ = s.anchor.Close()
	}
}

func (s *Stream) closeProbes() {
	s.detachProgram()
	if s.program != nil {
		s.program.Close()
	}
	if s.buffer != nil {
		if err := s.buffer.Close(); err != nil {
			s.trouble("the memory of the sample buffer", err)
		}
	}
}
