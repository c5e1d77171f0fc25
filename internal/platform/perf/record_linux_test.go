//go:build amd64 || arm64

package perf

import (
	"encoding/binary"
	"math/bits"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/sample"
)

const (
	markKernel, markUser, markGuest = 0xffffffffffffff80, 0xfffffffffffffe00, 0xfffffffffffff780

	everything = idTypes | unix.PERF_SAMPLE_IP | unix.PERF_SAMPLE_ADDR | unix.PERF_SAMPLE_PERIOD | unix.PERF_SAMPLE_READ |
		unix.PERF_SAMPLE_CALLCHAIN | unix.PERF_SAMPLE_RAW | unix.PERF_SAMPLE_BRANCH_STACK |
		unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_STACK_USER
)

// record lays words out behind a header, as the kernel does.
func record(kind Type, misc uint16, words ...uint64) []byte {
	header := uint64(kind) | uint64(misc)<<32 | uint64(8+8*len(words))<<48
	b, _ := binary.Append(nil, binary.NativeEndian, append([]uint64{header}, words...))
	return b
}

func pair(first, second uint32) uint64 { return uint64(first) | uint64(second)<<32 }

func layoutOf(sampleType uint64, hwIndex bool) Layout {
	attr := baseAttr(0, 0)
	attr.Sample_type, attr.Sample_regs_user, attr.Sample = sampleType, RegsMask, 1000
	if hwIndex {
		attr.Branch_sample_type = unix.PERF_SAMPLE_BRANCH_HW_INDEX
	}
	return NewLayout(&attr)
}

// regWords gives each register 100 plus its place in the record.
func regWords() []uint64 {
	words := []uint64{unix.PERF_SAMPLE_REGS_ABI_64}
	for i := range bits.OnesCount64(RegsMask) {
		words = append(words, uint64(100+i))
	}
	return words
}

// buildSample returns a sample with the fields of a sample type, and what it holds.
func buildSample(sampleType uint64) ([]byte, Fields) {
	want := Fields{Type: Sample, InKernel: true, Period: 1000}
	var words []uint64
	add := func(bit uint64, set func(), w ...uint64) {
		if sampleType&bit != 0 {
			words = append(words, w...)
			set()
		}
	}
	add(unix.PERF_SAMPLE_IDENTIFIER, func() { want.ID = 1 }, 1)
	add(unix.PERF_SAMPLE_IP, func() { want.IP = 2 }, 2)
	add(unix.PERF_SAMPLE_TID, func() { want.PID, want.TID = 3, 4 }, pair(3, 4))
	add(unix.PERF_SAMPLE_TIME, func() { want.Time = 5 }, 5)
	add(unix.PERF_SAMPLE_ADDR, func() { want.Addr = 6 }, 6)
	add(unix.PERF_SAMPLE_ID, func() { want.ID = 1 }, 1)
	add(unix.PERF_SAMPLE_STREAM_ID, func() {}, 7)
	add(unix.PERF_SAMPLE_CPU, func() { want.CPU = 8 }, 8)
	add(unix.PERF_SAMPLE_PERIOD, func() { want.Period = 9 }, 9)
	add(unix.PERF_SAMPLE_READ, func() { want.Count = Count{Value: 10, Enabled: 11, Running: 12} }, 10, 11, 12)
	add(unix.PERF_SAMPLE_CALLCHAIN, func() { want.Kernel, want.User = []uint64{13, 14}, []uint64{15, markKernel} },
		8, markKernel, 13, 14, markGuest, 99, markUser, 15, markKernel)
	add(unix.PERF_SAMPLE_RAW, func() { want.Raw = []byte{16, 0, 0, 0} }, pair(4, 16))
	add(unix.PERF_SAMPLE_BRANCH_STACK, func() { want.Branches = []sample.Branch{{From: 17, To: 18, Flags: 19}, {From: 20, To: 21}} },
		2, 31, 17, 18, 19, 20, 21, 0)
	add(unix.PERF_SAMPLE_REGS_USER, func() { want.HasRegs = true }, regWords()...)
	add(unix.PERF_SAMPLE_STACK_USER, func() { want.Stack = []byte{22, 0, 0} }, 16, 22, 23, 3)
	return record(Sample, unix.PERF_RECORD_MISC_KERNEL, words...), want
}

// One Record serves all layouts here, so a field left from another would show.
func TestSamplesOfRandomLayouts(t *testing.T) {
	random, r := rand.New(rand.NewPCG(1, 2)), new(Record)
	for range 2000 {
		sampleType := random.Uint64() & everything
		layout := layoutOf(sampleType, true)
		b, want := buildSample(sampleType)
		if err := layout.Decode(b, r); err != nil || !reflect.DeepEqual(r.Fields, want) {
			t.Fatalf("sample type %#x: %v\ngot  %+v\nwant %+v", sampleType, err, r.Fields, want)
		}
		short := b[:8*random.IntN(len(b)/8)]
		if len(short) > 0 {
			binary.NativeEndian.PutUint16(short[6:], uint16(len(short)))
		}
		if layout.Decode(short, r) == nil {
			t.Fatalf("sample type %#x: %d bytes of %d were accepted", sampleType, len(short), len(b))
		}
	}
}

func TestRegisterOrder(t *testing.T) {
	layout, r := layoutOf(unix.PERF_SAMPLE_REGS_USER, false), new(Record)
	want := regWords()[1:] // arm64 has DWARF's order, and then the PC
	if runtime.GOARCH == "amd64" {
		want = []uint64{100, 103, 102, 101, 104, 105, 106, 107, 109, 110, 111, 112, 113, 114, 115, 116, 32: 108}
	}
	if err := layout.Decode(record(Sample, 0, regWords()...), r); err != nil || !slices.Equal(r.Regs.R[:], want[:32]) || r.Regs.PC != want[32] {
		t.Errorf("got %v, %v", r.Regs, err)
	}
}

func TestEmptyParts(t *testing.T) {
	const parts = unix.PERF_SAMPLE_BRANCH_STACK | unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_STACK_USER
	layout, r := layoutOf(parts, true), new(Record)
	state := append(regWords(), 8, 77, 8)
	for name, c := range map[string]struct {
		words []uint64
		user  bool
	}{
		"no branch data":    {append([]uint64{0}, state...), true},
		"no branches":       {append([]uint64{0, 0}, state...), true},
		"no user state":     {[]uint64{0, 0, 0}, false},
		"only the hw_index": {[]uint64{0, 2, 0, 0}, false},
	} {
		if err := layout.Decode(record(Sample, 0, c.words...), r); err != nil || len(r.Branches) > 0 || r.HasRegs != c.user || (len(r.Stack) == 8) != c.user {
			t.Errorf("%s: got %+v, %v", name, r.Fields, err)
		}
	}
}

func TestOtherRecords(t *testing.T) {
	layout, r := layoutOf(everything, true), new(Record)
	full, _ := buildSample(everything)
	with := func(kind Type, misc uint16, body ...uint64) []byte {
		return record(kind, misc, append(body, pair(1, 2), 3, 4, 5, 6, 4)...)
	}
	for _, c := range []struct {
		record []byte
		change func(*Fields)
	}{
		{with(Lost, 0, 40, 41), func(f *Fields) { f.ID, f.Lost = 40, 41 }},
		{with(LostSamples, 0, 41), func(f *Fields) { f.Lost = 41 }},
		{with(Throttle, 0, 30, 40, 50), func(f *Fields) { f.Time, f.ID = 30, 40 }},
		{with(Unthrottle, 0, 30, 40, 50), func(f *Fields) { f.Time, f.ID = 30, 40 }},
		{with(Exit, 0, pair(10, 11), pair(20, 21), 30), func(f *Fields) { f.PID, f.TID, f.Time = 10, 20, 30 }},
		{with(Switch, 1<<13|1<<14), func(f *Fields) { f.Out, f.Preempted = true, true }},
		{with(999, 0, 7), func(*Fields) {}},
		{with(Mmap2, 1<<14, pair(10, 20), 61, 62, 63, pair(2, 0xbbaa), 0, 0, pair(5, 2), '/'|'x'<<8), func(f *Fields) { f.PID, f.TID = 10, 20 }},
	} {
		want := Fields{Type: Type(binary.NativeEndian.Uint32(c.record)), PID: 1, TID: 2, Time: 3, ID: 4, CPU: 6}
		c.change(&want)
		must(t, layout.Decode(full, r))
		if err := layout.Decode(c.record, r); err != nil || !reflect.DeepEqual(r.Fields, want) {
			t.Errorf("%v\ngot  %+v\nwant %+v", err, r.Fields, want)
		}
	}
	want := Mapping{Addr: 61, Len: 62, Offset: 63, BuildID: []byte{0xaa, 0xbb}, Prot: 5, Flags: 2, Path: []byte("/x")}
	if !reflect.DeepEqual(r.Mapping, want) {
		t.Errorf("got %+v, want %+v", r.Mapping, want)
	}
}

func FuzzDecode(f *testing.F) {
	full, _ := buildSample(everything)
	f.Add(uint64(everything), full)
	f.Add(uint64(idTypes), record(Mmap2, 1<<14, make([]uint64, 16)...))
	f.Add(uint64(unix.PERF_SAMPLE_CALLCHAIN), record(Sample, 0, 1<<61, markUser))
	f.Fuzz(func(t *testing.T, sampleType uint64, b []byte) {
		layout, r := layoutOf(sampleType, true), new(Record)
		for _, one := range append(splitBackward(b), b) {
			err := layout.Decode(one, r)
			if size := 8*(len(r.Kernel)+len(r.User)+3*len(r.Branches)) + len(r.Raw) + len(r.Stack); err == nil && size > len(one) {
				t.Errorf("%d bytes came out of %d", size, len(one))
			}
		}
	})
}
