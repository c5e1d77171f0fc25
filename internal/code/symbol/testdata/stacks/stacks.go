// Package stacks has calls that are hard to name, and compares our names for them
// with those of runtime/pprof.
package stacks

import (
	"bytes"
	"errors"
	"fmt"
	"runtime/pprof"
	"slices"
	"strings"
	"unsafe"

	"github.com/google/pprof/profile"

	"github.com/selfperf/selfperf/internal/code/symbol"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/sample"
)

type pair[K comparable, V any] struct{}

//go:noinline
func (pair[K, V]) generic(f func()) { f() }

func inner(f func()) { opaque(f) }
func outer(f func()) { inner(f) }

//go:noinline
func opaque(f func()) { f() }

type caller interface{ call(func()) }

type small struct{ a, b int }

func (small) call(f func()) { inner(f) }

type large struct{ a, b int }

//go:noinline
func (large) call(f func()) { f() }

type embeds struct {
	int
	small
}

//go:noinline
func dispatch(c caller, f func()) { c.call(f) }

func recursive(n int, f func()) {
	if n == 0 {
		opaque(f)
		return
	}
	recursive(n-1, f)
}

func whilePanicking(c caller, f func()) {
	defer func() {
		f()
		_ = recover()
	}()
	dispatch(c, nil)
}

// Cases are ways to call a function.
func Cases() map[string]func(func()) {
	return map[string]func(func()){
		"inlined":                    func(f func()) { outer(f) },
		"generic":                    func(f func()) { pair[string, *int]{}.generic(f) },
		"wrapper":                    func(f func()) { dispatch(&large{}, f) },
		"inlined in a wrapper":       func(f func()) { dispatch(&embeds{}, f) },
		"method value":               caller(large{}).call,
		"deferred":                   func(f func()) { defer outer(f) },
		"recursive":                  func(f func()) { recursive(3, f) },
		"wrapper that calls a panic": func(f func()) { whilePanicking((*large)(nil), f) },
	}
}

// Check compares the names of a call made by via, and returns our location for the
// frame that made the call, with all mappings.
func Check(s *symbol.Symbolizer, via func(func())) (model.Location, []model.Mapping, error) {
	p := &probe{done: make(chan struct{})}
	go p.run(via)
	<-p.done
	stacks := [][]int32{make([]int32, len(p.frames))}
	for i := range stacks[0] {
		stacks[0][i] = int32(i)
	}
	locations, mappings := s.Symbolize(p.frames, stacks)
	var got []string
	for _, l := range stacks[0] {
		for i, line := range locations[l].Lines {
			got = append(got, describe(i, line.Function, line.File, line.Line, line.StartLine))
		}
	}
	want, err := p.pprofNames()
	if err == nil && !slices.Equal(got, want) {
		err = fmt.Errorf("we give\n%s\nbut runtime/pprof gives\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	return locations[stacks[0][0]], mappings, err
}

func describe(depth int, function, file string, line, start int64) string {
	return fmt.Sprintf("%d %s %s:%d from %d", depth, function, file, line, start)
}

// probe takes one stack twice: by frame pointers, and as a goroutine profile.
type probe struct {
	frames  []sample.Frame
	profile bytes.Buffer
	err     error
	done    chan struct{}
}

func (p *probe) run(via func(func())) {
	defer close(p.done)
	via(p.take)
}

func framePointer() unsafe.Pointer

// take walks the frame pointers without a call, so that the stack cannot move.
//
//go:noinline
func (p *probe) take() {
	p.frames = make([]sample.Frame, 64)
	n := 0
	for fp := (*[2]unsafe.Pointer)(framePointer()); fp != nil; fp = (*[2]unsafe.Pointer)(fp[0]) {
		p.frames[n] = sample.Frame{Addr: *(*uint64)(unsafe.Pointer(&fp[1])) - 1, Kind: sample.Go}
		n++
	}
	p.frames = p.frames[:n]
	p.err = pprof.Lookup("goroutine").WriteTo(&p.profile, 0)
}

// pprofNames returns the callers of take.
func (p *probe) pprofNames() ([]string, error) {
	parsed, err := profile.Parse(&p.profile)
	if err = errors.Join(p.err, err); err != nil {
		return nil, err
	}
	for _, s := range parsed.Sample {
		at := slices.IndexFunc(s.Location, func(l *profile.Location) bool {
			return len(l.Line) > 0 && strings.HasSuffix(l.Line[len(l.Line)-1].Function.Name, "(*probe).take")
		})
		if at < 0 {
			continue
		}
		var names []string
		for _, l := range s.Location[at+1:] {
			for i, line := range l.Line {
				names = append(names, describe(i, line.Function.Name, line.Function.Filename, line.Line, line.Function.StartLine))
			}
		}
		return names, nil
	}
	return nil, errors.New("the goroutine profile lacks the probe")
}
