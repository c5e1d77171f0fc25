package stitch

import (
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/sample"
	"github.com/selfperf/selfperf/unwind"
)

// foreignProgram has functions of 0x100 bytes, and a call for each word of its names, as in
// "main>a". A callee of "?" is not named by the code, and "enter" is the foreign assembly.
type foreignProgram struct {
	recording
	functions []string
	calls     map[string]uint64 // their return addresses
}

const (
	generatedPC      = 0x7000_0000
	stackLo, stackHi = 0x10_0000, 0x10_0200
)

func (p *foreignProgram) entry(name string) uint64 {
	if !slices.Contains(p.functions, name) {
		p.functions = append(p.functions, name)
	}
	return 0x40_0000 + 0x100*uint64(slices.Index(p.functions, name))
}

func newForeignProgram() *foreignProgram {
	p := &foreignProgram{recording: recording{Arch: unwind.AMD64, Funcs: map[uint64]Func{}, Names: map[uint64]string{generatedPC: "jit"}}, calls: map[string]uint64{}}
	frames := map[string]int32{"main": 16, "large": 120, "small": 16, "call": 24}
	for i, site := range strings.Fields("root>? main>large main>small main>? large>enter small>call small>? call>enter") {
		caller, callee, _ := strings.Cut(site, ">")
		addr := p.entry(caller) + 8*uint64(i+1)
		f := Func{Delta: frames[caller], Offset: int32(8 * (i + 1)), Role: Plain}
		if caller == "root" {
			f.Role = Root
		}
		if callee != "?" {
			f.Callee = int32(p.entry(callee) - addr)
		}
		p.Funcs[addr], p.Names[addr], p.calls[site] = f, caller, addr+1
	}
	p.Funcs[p.entry("enter")] = Func{Role: Plain, Foreign: true}
	return p
}

// sampleAfter makes chains of calls, each over what the last has left on the stack.
func (p *foreignProgram) sampleAfter(chains ...string) *sample.Raw {
	raw := &sample.Raw{HasRegs: true, Probed: true, Regs: sample.Regs{PC: generatedPC}}
	raw.Regs.R[unwind.AMD64.SP()] = 0x5000_0000
	raw.Go = sample.Goroutine{Lo: stackLo, Hi: stackHi, View: sample.View{Addr: stackLo, Bytes: make([]byte, stackHi-stackLo)}}
	for _, chain := range chains {
		at := len(raw.Go.Bytes) - 16
		for _, site := range strings.Fields("root>? " + chain) {
			at -= 8 + int(p.Funcs[p.calls[site]-1].Delta)
			binary.LittleEndian.PutUint64(raw.Go.Bytes[at:], p.calls[site])
		}
	}
	return raw
}

func TestFramesOfEarlierCallsAreNotShown(t *testing.T) {
	const earlier = "main>small small>call call>enter"
	p := newForeignProgram()
	for want, chains := range map[string][]string{
		"jit [truncated] call small main root": {earlier},
		"jit [truncated] large main root":      {earlier, "main>large large>enter"},
		"jit [truncated] main root":            {earlier, "main>? large>enter"}, // either may be the live one
		"jit [truncated]":                      {"main>small small>?"},
	} {
		if got := p.format(p.stitch(t, p.sampleAfter(chains...), event.Auto, 20).Frames); got != want {
			t.Errorf("after %q: got %s, want %s", chains, got, want)
		}
	}
}

// checkAnyStack fills a goroutine's stack with return addresses as the script says.
func checkAnyStack(t *testing.T, p *foreignProgram, script []byte) {
	raw, returns := p.sampleAfter("main>? small>?"), slices.Sorted(maps.Values(p.calls))
	for ; len(script) >= 2; script = script[2:] {
		binary.LittleEndian.PutUint64(raw.Go.Bytes[int(script[0])*8%len(raw.Go.Bytes):], returns[int(script[1])%len(returns)])
	}
	if got := p.format(p.stitch(t, raw, event.Auto, 100).Frames); got != "jit [truncated]" && !strings.HasSuffix(got, " root") {
		t.Errorf("frames that do not reach the root: %s", got)
	}
}

func TestRandomGoroutineStacks(t *testing.T) {
	p, random := newForeignProgram(), rand.NewChaCha8([32]byte{})
	for i := range 500 {
		script := make([]byte, i%100)
		_, _ = random.Read(script)
		checkAnyStack(t, p, script)
	}
}

func FuzzGoroutineStack(f *testing.F) {
	p := newForeignProgram()
	f.Add([]byte{51, 7, 55, 5})
	f.Fuzz(func(t *testing.T, script []byte) { checkAnyStack(t, p, script) })
}
