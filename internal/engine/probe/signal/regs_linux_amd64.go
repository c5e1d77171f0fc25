package signal

import (
	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/sample"
)

// The registers in struct sigcontext: r8 to r15, rdi, rsi, rbp, rbx, rdx, rax,
// rcx, rsp, rip, eflags.
const (
	contextOffset = 40 // in struct ucontext
	contextWords  = 18
	contextFP     = 10
	contextCX     = 14
	contextSP     = 15
	contextPC     = 16
	contextFlags  = 17

	besideOffset = 16 //nolint:unused // handler.h uses it
)

func decodeRegs(context *[contextWords]uint64, regs *sample.Regs) {
	// DWARF has rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8 to r15.
	for number, at := range [...]uint8{13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7} {
		regs.R[number] = context[at]
	}
	regs.PC = context[contextPC]
}

// FromKernel reports whether the signal came as the thread returned from a system call or a page
// fault. SYSCALL leaves its return address in rcx, and a call that is to be restarted is two bytes
// before that. A fault sets the resume flag, as some processors do inside a repeated instruction.
func (r *Record) FromKernel() bool {
	const resumeFlag, repeatPrefix = 1 << 16, 0xf2
	if ahead := r.regs[contextCX] - r.PC(); ahead == 0 || ahead == 2 {
		return true
	}
	return r.regs[contextFlags]&resumeFlag != 0 && goruntime.CodeAt(r.PC())&0xfe != repeatPrefix
}
