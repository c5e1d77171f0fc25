package tagframes

import (
	"math/rand/v2"
	"runtime/metrics"
	"sync"
	"sync/atomic"
)

// The runtime keeps a record for each stack, and so for each tag set that a stack is seen under,
// and never frees one. As the records that only the frames cause reach these sizes, only the
// earliest sets stay, which are mostly the busiest, and then none.
const (
	fewSetsBytes = 7 << 20
	fewSets      = 64
	noSetsBytes  = 12 << 20
)

// bound watches the memory of the runtime's records.
type bound struct {
	limit atomic.Uint32 // the highest number in use; it never rises

	mu     sync.Mutex
	metric [1]metrics.Sample
	// excused is the memory that the records would have without the frames, as far as is known.
	excused atomic.Int64
}

func (b *bound) start() {
	b.metric[0].Name = "/memory/classes/profiling/buckets:bytes"
	b.excused.Store(b.bytes())
	b.limit.Store(maxSets)
}

func (b *bound) bytes() int64 {
	metrics.Read(b.metric[:])
	return int64(b.metric[0].Value.Uint64())
}

// sets returns the limit. Reading the memory takes a microsecond or two, so only one call in
// some hundreds does.
func (b *bound) sets() uint32 {
	const oneIn = 512
	if rand.Uint32()%oneIn == 0 && b.limit.Load() > 0 {
		b.check()
	}
	return b.limit.Load()
}

func (b *bound) check() {
	if !b.mu.TryLock() {
		return
	}
	defer b.mu.Unlock()
	switch extra := b.bytes() - b.excused.Load(); {
	case extra > noSetsBytes:
		b.limit.Store(0)
	case extra > fewSetsBytes:
		b.limit.Store(min(b.limit.Load(), fewSets))
	}
}

// Excuse tells of new records that the runtime would have made without the frames too, and
// checks the bound.
func Excuse(bytes int64) {
	if r := state.registry.Load(); r != nil {
		r.bound.excused.Add(bytes)
		r.bound.check()
	}
}

// Narrowed reports whether the memory of the records has put tag sets out of use.
func Narrowed() bool {
	r := state.registry.Load()
	return r != nil && r.bound.limit.Load() < r.made.Load()
}
