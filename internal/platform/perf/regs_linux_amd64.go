package perf

import "github.com/selfperf/selfperf/internal/sample"

// RegsMask is the sample_regs_user that fills a [sample.Regs]. In enum
// perf_event_x86_regs it is AX, BX, CX, DX, SI, DI, BP, SP, IP and R8 to R15.
const RegsMask = 0xff01ff

func convertRegs(from []uint64, to *sample.Regs) {
	to.PC = from[8]
	// DWARF's order begins AX, DX, CX, BX, and is then the same.
	to.R[0], to.R[1], to.R[2], to.R[3] = from[0], from[3], from[2], from[1]
	copy(to.R[4:8], from[4:8])
	copy(to.R[8:16], from[9:17])
}
