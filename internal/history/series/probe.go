package series

import (
	"math"
	"runtime/metrics"
	"time"

	"github.com/selfperf/selfperf/internal/platform/cgroup"
	"github.com/selfperf/selfperf/internal/platform/clock"
)

// Reading is a point, and what else is known at its end.
type Reading struct {
	Point
	Private     int64   // resident memory without that of files
	GroupMemory int64   // what counts against MemoryLimit
	GoLimit     int64   // GOMEMLIMIT, or 0
	Quota       float64 // in cores, or 0
}

// Probe takes readings of this process. It is not safe for concurrent use.
type Probe struct {
	requests func() (all, slow int64)
	samples  []metrics.Sample
	resident residentReader
	totals   Reading // its sums are those since the process began; Start is its end

	limits          *cgroup.Limits
	found           time.Time // when limits were
	memoryRead      time.Time
	privateAtMemory int64
}

// NewProbe returns a probe whose first point starts now. The function counts requests so far.
func NewProbe(requests func() (all, slow int64)) *Probe {
	p := &Probe{requests: requests, resident: openResident(), samples: []metrics.Sample{
		{Name: "/cpu/classes/gc/total:cpu-seconds"},
		{Name: "/gc/cycles/total:gc-cycles"},
		{Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/released:bytes"},
		{Name: "/gc/heap/live:bytes"},
		{Name: "/gc/gomemlimit:bytes"},
		{Name: "/sched/goroutines:goroutines"},
	}}
	p.Read()
	return p
}

// Close frees the probe's descriptor.
func (p *Probe) Close() { p.resident.close() }

// Read returns the point since the last call.
func (p *Probe) Read() Reading {
	last, now := p.totals, &p.totals
	now.Start, now.CPU = time.Now(), clock.ProcessCPU()
	now.Requests, now.SlowRequests = p.requests()
	p.readRuntime()
	var ok bool
	if now.Resident, now.Private, ok = p.resident.read(); !ok {
		now.Resident, now.Private = now.GoMemory, now.GoMemory
	}
	p.readGroup()

	r := *now
	r.Start, r.Duration = last.Start.Round(0), now.Start.Sub(last.Start)
	r.CPU -= last.CPU
	r.GC = min(r.GC-last.GC, r.CPU) // the runtime's estimate is by the wall clock
	r.GCCycles -= last.GCCycles
	r.Requests -= last.Requests
	r.SlowRequests -= last.SlowRequests
	r.Periods, r.ThrottledPeriods = r.Periods-last.Periods, r.ThrottledPeriods-last.ThrottledPeriods
	if r.Quota != last.Quota || r.Periods < 0 || r.ThrottledPeriods < 0 { // the counters may be another group's
		r.Periods, r.ThrottledPeriods = 0, 0
	}
	return r
}

func (p *Probe) readRuntime() {
	metrics.Read(p.samples)
	number := func(i int) int64 { return int64(p.samples[i].Value.Uint64()) }
	now := &p.totals
	now.GC, now.GCCycles = time.Duration(p.samples[0].Value.Float64()*float64(time.Second)), number(1)
	now.GoMemory, now.LiveHeap, now.GoLimit, now.Goroutines = number(2)-number(3), number(4), number(5), number(6)
	if now.GoLimit == math.MaxInt64 {
		now.GoLimit = 0
	}
}

// readGroup reads the cgroup's memory only when ours has changed, and now and then for the
// other processes in it: the kernel takes long to add it up.
func (p *Probe) readGroup() {
	now := &p.totals
	if p.limits == nil || now.Start.Sub(p.found) > time.Minute {
		p.limits, p.found = cgroup.Find(), now.Start
	}
	t, _ := p.limits.Throttling()
	now.Quota, now.Periods, now.ThrottledPeriods = t.Cores, t.Periods, t.ThrottledPeriods
	change := now.Private - p.privateAtMemory
	if max(change, -change) > now.MemoryLimit/100 || now.Start.Sub(p.memoryRead) > 10*time.Second {
		m, _ := p.limits.Memory()
		now.MemoryLimit, now.GroupMemory = m.Limit, m.Used
		p.memoryRead, p.privateAtMemory = now.Start, now.Private
	}
}
