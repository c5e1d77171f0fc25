package signal

import "github.com/selfperf/selfperf/internal/sample"

// The registers in struct sigcontext: r8 to r15, rdi, rsi, rbp, rbx, rdx, rax,
// rcx, rsp, rip.
const (
	contextOffset = 40 // in struct ucontext
	contextWords  = 17
	contextFP     = 10
	contextSP     = 15
	contextPC     = 16

	besideOffset = 16 //nolint:unused // handler.h uses it
)

func decodeRegs(context *[contextWords]uint64, regs *sample.Regs) {
	// DWARF has rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8 to r15.
	for number, at := range [...]uint8{13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7} {
		regs.R[number] = context[at]
	}
	regs.PC = context[contextPC]
}
