// Package tagframes gets tags into the runtime's profiles of memory and contention, which record
// a stack and no labels. It puts them into the stack: a function is called through a few frames
// whose call sites spell the number of its tag set, and the reader turns those back into tags.
//
// No function of this package appears in our profiles.
package tagframes

import (
	"context"
	"net/http"
	"runtime"
	"sync"
)

// Package begins the names of the functions that are to be hidden.
const Package = "github.com/selfperf/selfperf/internal/request/tagframes."

// Call calls f under the frames for the labels that the caller has just given its goroutine.
//
//go:noinline
func Call(ctx context.Context, f func(context.Context)) { spell(ctx, f, currentSet()) }

// Serve is [Call] for a handler.
//
//go:noinline
func Serve(h http.Handler, w http.ResponseWriter, r *http.Request) {
	spell(r.Context(), func(context.Context) { h.ServeHTTP(w, r) }, currentSet())
}

const base = 16

// spell has a frame for each hexadecimal digit of n, the lowest outermost, and one more that calls f.
//
//go:noinline
func spell(ctx context.Context, f func(context.Context), n uint32) {
	if n == 0 {
		f(ctx)
		return
	}
	switch rest := n / base; n % base {
	case 0:
		spell(ctx, f, rest)
	case 1:
		spell(ctx, f, rest)
	case 2:
		spell(ctx, f, rest)
	case 3:
		spell(ctx, f, rest)
	case 4:
		spell(ctx, f, rest)
	case 5:
		spell(ctx, f, rest)
	case 6:
		spell(ctx, f, rest)
	case 7:
		spell(ctx, f, rest)
	case 8:
		spell(ctx, f, rest)
	case 9:
		spell(ctx, f, rest)
	case 10:
		spell(ctx, f, rest)
	case 11:
		spell(ctx, f, rest)
	case 12:
		spell(ctx, f, rest)
	case 13:
		spell(ctx, f, rest)
	case 14:
		spell(ctx, f, rest)
	case 15:
		spell(ctx, f, rest)
	}
}

// callSites are the return addresses in spell.
type callSites struct {
	last   uintptr
	digits [base]uintptr
}

var sites = sync.OnceValue(func() (s callSites) {
	for digit := range uint32(base) {
		spell(context.Background(), func(context.Context) {
			var pcs [3]uintptr
			runtime.Callers(2, pcs[:])
			s.last, s.digits[digit] = pcs[0], pcs[2]
		}, base+digit)
	}
	return s
})

// Begins reports whether a return address is the innermost frame of a tag set.
func Begins(pc uintptr) bool { return pc == sites().last }

// Read returns the tags that are spelled at the start of stack, where [Begins] is true.
// It returns none if the stack ends before the last digit is known.
func Read(stack []uintptr) []Tag {
	s := sites()
	n := 0
digits:
	for _, pc := range stack[1:] {
		for digit, site := range s.digits {
			if pc == site {
				n = n*base + digit
				continue digits
			}
		}
		return tagsOf(n)
	}
	return nil
}

// Overrides reports whether a function may have changed the labels without frames to show it.
// If one lies between the leaf and the frames, the tags are not known.
func Overrides(function string) bool {
	const profiler = "github.com/selfperf/selfperf/profiler."
	switch function {
	case "runtime/pprof.Do", profiler + "Do", profiler + "DoRequest", profiler + "(*middleware).ServeHTTP":
		return true
	}
	return false
}
