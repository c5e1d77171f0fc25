//go:build amd64 || arm64

package perf

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func tinyMapping(size int) mapping {
	return mapping{control: new(unix.PerfEventMmapPage), data: make([]byte, size)}
}

// put stores a record at a position, as the kernel does.
func (m *mapping) put(position uint64, b []byte) {
	copy(m.data, b[copy(m.data[position%uint64(len(m.data)):], b):])
}

func randomRecord(random *rand.Rand) []byte {
	words := make([]uint64, random.IntN(5))
	for i := range words {
		words[i] = random.Uint64()
	}
	return record(Sample, 0, words...)
}

func TestRingWraps(t *testing.T) {
	random, ring, scratch := rand.New(rand.NewPCG(1, 2)), Ring{mapping: tinyMapping(64)}, make([]byte, MaxRecord)
	var queue [][]byte
	var wrapped, inPlace int
	for range 2000 {
		control := ring.control
		if b := randomRecord(random); control.Data_head-control.Data_tail+uint64(len(b)) <= 64 {
			ring.put(control.Data_head, b)
			control.Data_head += uint64(len(b))
			queue = append(queue, b)
		}
		for random.IntN(2) == 0 {
			got := ring.Peek(scratch)
			if ring.Empty() != (len(queue) == 0) || ring.Used() != len(slices.Concat(queue...)) {
				t.Fatalf("%d bytes are used by %d records", ring.Used(), len(queue))
			}
			if len(queue) == 0 && got == nil {
				ring.Consume() // must do nothing
				break
			}
			if !bytes.Equal(got, queue[0]) || !bytes.Equal(ring.Peek(scratch), queue[0]) {
				t.Fatalf("got %x, want %x", got, queue[0])
			}
			if &got[0] == &scratch[0] {
				wrapped++
			} else {
				inPlace++
			}
			ring.Consume()
			queue = queue[1:]
		}
	}
	if wrapped == 0 || inPlace < wrapped {
		t.Errorf("%d records were copied and %d read in place", wrapped, inPlace)
	}
}

func TestRingSkipsNonsense(t *testing.T) {
	for _, size := range []byte{0, 4, 12, 32} {
		ring := Ring{mapping: tinyMapping(64)}
		ring.data[6], ring.control.Data_head = size, 24
		if got := ring.Peek(nil); got != nil || !ring.Empty() || ring.Broken() != 1 {
			t.Errorf("size %d: got %x, with %d bytes left", size, got, ring.Used())
		}
	}
}

func TestBackwardRingKeepsWholeRecords(t *testing.T) {
	random, ring := rand.New(rand.NewPCG(1, 2)), BackwardRing{mapping: tinyMapping(128)}
	var kept [][]byte
	write := func() {
		b := randomRecord(random)
		ring.control.Data_head -= uint64(len(b))
		ring.put(ring.control.Data_head, b)
		kept = append(kept, b)
	}
	var torn int
	for range 1000 {
		write()
		head, before := ring.head(), len(kept)
		for range random.IntN(2) { // a write that the pause did not stop
			write()
		}
		window := ring.window(make([]byte, 128), head)
		for len(slices.Concat(kept...)) > 128 {
			kept, before = kept[1:], before-1
		}
		if len(window) == 128 && len(slices.Concat(kept...)) < 128 {
			torn++
		}
		if got := splitBackward(ring.intact(window, head)); !slices.EqualFunc(got, kept[:before], bytes.Equal) {
			t.Fatalf("got %x\nwant %x", got, kept[:before])
		}
	}
	if torn == 0 {
		t.Error("no record was torn at the seam")
	}
}

// readLoop returns a function that takes one record from a ring and decodes it.
func readLoop(tb testing.TB) func() {
	ring, scratch := Ring{mapping: tinyMapping(1 << 16)}, make([]byte, MaxRecord)
	layout, r := layoutOf(everything, true), new(Record)
	b, _ := buildSample(everything)
	return func() {
		ring.put(ring.control.Data_head, b)
		ring.control.Data_head += uint64(len(b))
		if err := layout.Decode(ring.Peek(scratch), r); err != nil {
			tb.Fatal(err)
		}
		ring.Consume()
	}
}

func TestReadingAllocatesNothing(t *testing.T) {
	read := readLoop(t)
	if n := testing.AllocsPerRun(5, func() {
		for range 1000 { // enough to wrap
			read()
		}
	}); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkRingToRecord(b *testing.B) {
	read := readLoop(b)
	b.ReportAllocs()
	for b.Loop() {
		read()
	}
}
