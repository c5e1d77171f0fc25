package foreign

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	"github.com/selfperf/selfperf/internal/test/e2e"
	"github.com/selfperf/selfperf/internal/test/testenv"
)

func section(id byte, contents string) string {
	return string([]byte{id, byte(len(contents))}) + contents
}

// wasm exports spin(n), which counts n down, and resume(n), which first calls host.pause(n).
var wasm = "\x00asm\x01\x00\x00\x00" +
	section(1, "\x01\x60\x01\x7f\x00") + // the type func(i32)
	section(2, "\x01\x04host\x05pause\x00\x00") +
	section(3, "\x02\x00\x00") +
	section(7, "\x02\x04spin\x00\x01\x06resume\x00\x02") +
	section(10, "\x02"+
		"\x0e\x00\x03\x40\x20\x00\x41\x7f\x6a\x22\x00\x0d\x00\x0b\x0b"+ // loop: n += -1, again if n != 0
		"\x0a\x00\x20\x00\x10\x00\x20\x00\x10\x01\x0b") // pause(n); spin(n)

//go:noinline
func direct(f api.Function) { _, _ = f.Call(context.Background(), 1e6) }

//go:noinline
func resumed(f api.Function) { _, _ = f.Call(context.Background(), 1e6) }

// descend leaves frames beneath those of the other callers, and calls through a variable,
// so that its callee cannot be read from the code.
//
//go:noinline
func descend(depth int, f api.Function) {
	if depth == 0 {
		_, _ = f.Call(context.Background(), 1e6)
		return
	}
	again(depth-1, f)
}

var again func(int, api.Function)

func TestWazero(t *testing.T) {
	again = descend
	ctx := t.Context()
	runtime := wazero.NewRuntime(ctx)
	defer runtime.Close(ctx)
	_, err := runtime.NewHostModuleBuilder("host").NewFunctionBuilder().WithFunc(func(int32) {}).Export("pause").Instantiate(ctx)
	must(t, err)
	module, err := runtime.Instantiate(ctx, []byte(wasm))
	must(t, err)
	spin, resume := module.ExportedFunction("spin"), module.ExportedFunction("resume")
	list := fmt.Sprintf("/tmp/perf-%d.map", os.Getpid())
	_, err = os.Stat(list)
	listed := err == nil
	defer os.Remove(list)

	const depth = 40
	callers := map[string][]string{
		"direct": {"direct"}, "resumed": {"resumed"}, "descend": slices.Repeat([]string{"descend"}, depth+1), "shallow": {"descend", "descend"},
	}
	step := func() {
		e2e.Tag("descend", func() { descend(depth, spin) })
		e2e.Tag("shallow", func() { descend(1, spin) })
		e2e.Tag("direct", func() { direct(spin) })
		e2e.Tag("resumed", func() { resumed(resume) })
	}
	onEachEngine(t, step, func(m *testenv.Measurement, cpu e2e.Samples) {
		for tag, want := range callers {
			generated := cpu.Tagged(tag).With("@[anon]")
			ours := func(s e2e.Sample) (names []string) {
				for _, f := range s.Frames {
					if _, name, _ := strings.Cut(f.Name, "/foreign."); callers[name] != nil {
						names = append(names, name)
					}
				}
				return names
			}
			generated.Most(m, tag+": no frame of an earlier call", 0, 1, func(s e2e.Sample) bool {
				got := ours(s)
				return s.Has(gap) && len(got) <= len(want) && slices.Equal(got, want[:len(got)])
			})
			nearlyAll(m, tag+": all Go callers", generated, func(s e2e.Sample) bool {
				return len(ours(s)) == len(want) && s.Has(gap, "wazevo.(*callEngine).Call", "load.For", "testing.tRunner")
			})
			if listed {
				nearlyAll(m, tag+": named", generated, func(s e2e.Sample) bool { return strings.Contains(s.Frames[0].Name, "spin") })
			}
		}
	})
}
