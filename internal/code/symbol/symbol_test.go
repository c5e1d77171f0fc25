package symbol

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/selfperf/selfperf/internal/aggregate"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/sample"
)

const kernelStart = 0xffffffff81000000

// fakeKernel names the addresses from its start on, if it shows any.
type fakeKernel struct{ hidden bool }

func (k fakeKernel) Names(addrs []uint64) ([]string, uint64, bool) {
	if k.hidden {
		return nil, 0, false
	}
	names := make([]string, len(addrs))
	for i, addr := range addrs {
		if addr >= kernelStart {
			names[i] = fmt.Sprint("k", addr-kernelStart)
		}
	}
	return names, kernelStart, true
}

func (fakeKernel) BuildID() string { return "abcd" }

// fakeFiles has a library for each mapping ID, and names for even addresses.
type fakeFiles struct{}

func (fakeFiles) Program() (model.Mapping, bool) { return model.Mapping{File: "program"}, true }

func (fakeFiles) Mapping(f sample.Frame) (model.Mapping, bool) {
	return model.Mapping{File: fmt.Sprint("lib", f.Mapping)}, f.Mapping != 0
}

func (fakeFiles) Lines(frames []sample.Frame) [][]model.Line {
	lines := make([][]model.Line, len(frames))
	for i, f := range frames {
		if f.Mapping != 0 && f.Addr%2 == 0 {
			lines[i] = []model.Line{{Function: fmt.Sprint("c", f.Mapping)}}
		}
	}
	return lines
}

func profileOf(s *Symbolizer, stacks ...[]sample.Frame) *model.Profile {
	table := aggregate.NewTable(0)
	for _, frames := range stacks {
		table.Add(&sample.Stack{Meta: sample.Meta{Count: 1}, Frames: frames})
	}
	return table.Cut().Profile(aggregate.Header{}, s)
}

// describe gives each sample as its count, and name@file for each location.
func describe(p *model.Profile) (samples []string) {
	for _, s := range p.Samples {
		text := fmt.Sprint(s.Count)
		for _, i := range s.Stack {
			l := p.Locations[i]
			if len(l.Lines) > 0 {
				text += " " + l.Lines[0].Function
			} else {
				text += fmt.Sprintf(" %#x", l.Addr)
			}
			if l.Mapping != model.NoMapping {
				text += "@" + p.Mappings[l.Mapping].File
			}
		}
		samples = append(samples, text)
	}
	return samples
}

func expect(t *testing.T, p *model.Profile, want ...string) {
	t.Helper()
	if got := describe(p); !slices.Equal(got, want) {
		t.Errorf("samples = %q, want %q", got, want)
	}
}

func inKernel(addr uint64) sample.Frame { return sample.Frame{Addr: addr, Kind: sample.Kernel} }

func inLibrary(id uint32, addr uint64) sample.Frame {
	return sample.Frame{Addr: addr, Mapping: id, Kind: sample.Native}
}

func TestKindsOfFrames(t *testing.T) {
	p := profileOf(&Symbolizer{files: fakeFiles{}, kernel: fakeKernel{}},
		[]sample.Frame{{Kind: sample.Lost}},
		[]sample.Frame{{Kind: sample.Unsampled}},
		[]sample.Frame{inKernel(kernelStart - 1), inKernel(kernelStart + 2), inLibrary(1, 16), inLibrary(1, 17)},
		[]sample.Frame{{Kind: sample.HiddenKernel}, inLibrary(2, 16), inLibrary(0, 16), {Addr: 5, Kind: sample.Go}, {Kind: sample.Truncated}},
	)
	expect(t, p, "1 [lost]", "1 [unsampled]",
		"1 0xffffffff80ffffff@[kernel.kallsyms] k2@[kernel.kallsyms] c1@lib1 0x11@lib1",
		"1 [kernel]@[kernel.kallsyms] c2@lib2 0x10 0x5 [truncated]")
	if m := p.Mappings; len(m) != 4 || m[0].File != "program" || m[1].Start != kernelStart-1 || m[1].BuildID != "" {
		t.Errorf("mappings = %+v", m)
	}
	var types []model.FrameType
	for _, l := range p.Samples[3].Stack {
		types = append(types, p.Locations[l].Type)
	}
	if want := []model.FrameType{model.Kernel, model.Native, model.Native, model.Go, model.MadeUp}; !slices.Equal(types, want) {
		t.Errorf("types = %v, want %v", types, want)
	}
}

func TestTheKernelHasItsBuildID(t *testing.T) {
	p := profileOf(&Symbolizer{files: fakeFiles{}, kernel: fakeKernel{}}, []sample.Frame{inKernel(kernelStart + 2)})
	if m := p.Mappings[1]; m.Start != kernelStart || m.BuildID != "abcd" {
		t.Errorf("mapping = %+v", m)
	}
}

func TestHiddenKernelFramesCollapseAndLeakNoAddress(t *testing.T) {
	p := profileOf(&Symbolizer{files: fakeFiles{}, kernel: fakeKernel{hidden: true}},
		[]sample.Frame{inKernel(kernelStart), inKernel(kernelStart + 1), inLibrary(1, 16)},
		[]sample.Frame{inKernel(kernelStart + 2), inLibrary(1, 16)},
		[]sample.Frame{{Kind: sample.HiddenKernel}, inLibrary(1, 16)},
	)
	expect(t, p, "3 [kernel]@[kernel.kallsyms] c1@lib1")
	if all := fmt.Sprintf("%x %x", p.Locations, p.Mappings); strings.Contains(all, "ffffffff") {
		t.Errorf("a kernel address is left in %s", all)
	}
}

type receiver struct{}

func (receiver) method() {}

func TestWrappersVanishUnlessNothingElseIsLeft(t *testing.T) {
	at := func(f func()) sample.Frame {
		return sample.Frame{Addr: uint64(reflect.ValueOf(f).Pointer()), Kind: sample.Go}
	}
	wrapper, s := at(receiver{}.method), New(nil)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			expect(t, profileOf(s, []sample.Frame{wrapper, inLibrary(1, 16)}, []sample.Frame{inLibrary(1, 16)}, []sample.Frame{wrapper}),
				"2 0x10", "1 github.com/selfperf/selfperf/internal/code/symbol.receiver.method-fm")
		})
	}
	wg.Wait()
}
