//go:build linux && !amd64 && !arm64

package perf

import "github.com/selfperf/selfperf/internal/sample"

// RegsMask is empty where no engine uses registers, so no record has any.
const RegsMask = 0

func convertRegs([]uint64, *sample.Regs) {}
