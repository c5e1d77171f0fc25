package golang

import (
	"runtime"

	"github.com/selfperf/selfperf/internal/goruntime"
)

// Calls describes a return address in Go code. names has the innermost function, and those that
// it is inlined in. callers has the addresses that [runtime.Callers] gives for the latter.
func Calls(pc uintptr) (callers []uintptr, names []string) {
	pc, _, _ = returnAddress(uint64(pc - 1))
	first := frameAt(pc)
	names = []string{first.Function}
	if first.Func != nil || inlinedIntoItself(pc) {
		return nil, names
	}
	for _, at := range goruntime.ExpandFinalInlineFrame([]uintptr{pc}) {
		if at != pc {
			callers, names = append(callers, at), append(names, runtime.FuncForPC(at-1).Name())
		}
	}
	return callers, names
}
