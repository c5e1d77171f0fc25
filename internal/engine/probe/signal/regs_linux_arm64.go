package signal

import "github.com/selfperf/selfperf/internal/sample"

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
