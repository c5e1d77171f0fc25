package signal

import (
	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/sample"
)

// The registers in struct sigcontext: x0 to x30, sp, pc.
const (
	contextOffset = 184 // in struct ucontext
	contextWords  = 33
	contextG      = 28
	contextFP     = 29
	contextSP     = 31
	contextPC     = 32

	besideOffset = -8 //nolint:unused // handler.h uses it
)

func decodeRegs(context *[contextWords]uint64, regs *sample.Regs) {
	regs.R = [32]uint64(context[:32])
	regs.PC = context[contextPC]
}

// FromKernel reports whether the signal came as the thread returned from a system call, or was
// about to restart one. A page fault leaves no trace in the registers.
func (r *Record) FromKernel() bool {
	const svc = 0xd4000001
	return goruntime.CodeAt(r.PC()-4) == svc || goruntime.CodeAt(r.PC()) == svc
}
