package perf

import "github.com/selfperf/selfperf/internal/sample"

// RegsMask is the sample_regs_user that fills a [sample.Regs]. In enum
// perf_event_arm_regs it is X0 to X30, SP and PC.
const RegsMask = 1<<33 - 1

func convertRegs(from []uint64, to *sample.Regs) {
	copy(to.R[:], from)
	to.PC = from[32]
}
