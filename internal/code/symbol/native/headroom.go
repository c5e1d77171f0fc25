package native

import (
	"math"
	"runtime/metrics"

	"github.com/selfperf/selfperf/internal/platform/cgroup"
)

// headroom returns how much memory is left under GOMEMLIMIT and the cgroup's limit.
func headroom() int64 { return min(goHeadroom(), cgroupHeadroom()) }

func goHeadroom() int64 {
	samples := []metrics.Sample{
		{Name: "/gc/gomemlimit:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"},
	}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64() - samples[2].Value.Uint64())
}

func cgroupHeadroom() int64 {
	if m, ok := cgroup.Find().Memory(); ok {
		return m.Limit - m.Used
	}
	return math.MaxInt64
}
