package explain

import (
	"cmp"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"github.com/selfperf/selfperf/internal/aggregate"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/request/trail"
	"github.com/selfperf/selfperf/internal/sample"
)

// named is a stack with its functions, innermost first.
type named struct {
	lines  []model.Line
	owners []owner
}

// owner says whose code a function is. A higher one is of more interest to the reader.
type owner uint8

const (
	ownerNone     owner = iota // the kernel, a made-up frame, or one without a name
	ownerProfiler              // our own
	ownerNative
	ownerRuntime
	ownerStandard
	ownerLibrary
	ownerProgram
)

// names names stacks, many at a time.
type names struct {
	symbolizer aggregate.Symbolizer
	known      map[*trail.Stack]*named
	wanted     []*trail.Stack
}

func (n *names) want(s *trail.Stack) {
	if n.known == nil {
		n.known = map[*trail.Stack]*named{nil: {}}
	}
	if n.known[s] == nil {
		n.known[s], n.wanted = new(named), append(n.wanted, s)
	}
}

// resolve fills in the stacks that were wanted.
func (n *names) resolve() {
	if len(n.wanted) == 0 {
		return
	}
	var frames []sample.Frame
	ids, stacks := map[sample.Frame]int32{}, make([][]int32, len(n.wanted))
	for i, s := range n.wanted {
		stacks[i] = make([]int32, len(s.Frames))
		for j, f := range s.Frames {
			id, ok := ids[f]
			if !ok {
				id, frames = int32(len(frames)), append(frames, f)
				ids[f] = id
			}
			stacks[i][j] = id
		}
	}
	locations, _ := n.symbolizer.Symbolize(frames, stacks)
	for i, s := range n.wanted {
		out := n.known[s]
		for _, id := range stacks[i] {
			for _, line := range locations[id].Lines {
				out.lines, out.owners = append(out.lines, line), append(out.owners, ownerOf(locations[id].Type, &line))
			}
		}
	}
	n.wanted = nil
}

// programModules are the main module, and those that were built from folders beside it.
var programModules = sync.OnceValue(func() (paths []string) {
	if info, ok := debug.ReadBuildInfo(); ok {
		paths = append(paths, info.Main.Path)
		for _, dep := range info.Deps {
			if version := cmp.Or(dep.Replace, dep).Version; version == "" || version == "(devel)" {
				paths = append(paths, dep.Path)
			}
		}
	}
	return paths
})

const ownModule = "github.com/selfperf/selfperf"

func ownerOf(typ model.FrameType, line *model.Line) owner {
	pkg := packageOf(line.Function)
	within := func(module string) bool {
		rest, ok := strings.CutPrefix(pkg, module)
		return ok && (rest == "" || rest[0] == '/' || rest == "_test")
	}
	host, _, _ := strings.Cut(pkg, "/")
	switch {
	case typ == model.Native:
		return ownerNative
	case typ != model.Go:
		return ownerNone
	case strings.Contains(line.Function, "._Cfunc_"), strings.Contains(line.Function, "._C2func_"), strings.HasSuffix(line.File, ".pb.go"):
		return ownerStandard // generated, wherever it lies
	case within(ownModule) && !within(ownModule+"/internal/test") && !within(ownModule+"/examples") &&
		!strings.HasSuffix(line.File, "_test.go"):
		return ownerProfiler
	case pkg == "main" || pkg == "command-line-arguments" || slices.ContainsFunc(programModules(), within):
		return ownerProgram
	case strings.Contains(host, "."):
		return ownerLibrary
	case host == "runtime" || host == "internal":
		return ownerRuntime
	}
	return ownerStandard
}

// packageOf returns the import path in the name of a Go function.
func packageOf(function string) string {
	function, _, _ = strings.Cut(function, "[") // type arguments have paths of their own
	slash := strings.LastIndexByte(function, '/') + 1
	if dot := strings.IndexByte(function[slash:], '.'); dot >= 0 {
		return function[:slash+dot]
	}
	return function
}

// find returns the innermost function that begins with one of the prefixes, or -1.
func (s *named) find(prefixes ...string) int {
	return slices.IndexFunc(s.lines, func(l model.Line) bool { return hasPrefix(l.Function, prefixes) })
}

func hasPrefix(function string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(function, prefix) })
}

// own returns the innermost of the program's functions from an index on. Failing that it is a
// library's, and so on down to the runtime's; or -1. It looks no further out than the request.
func (s *named) own(from int) int {
	best := -1
	for i := from; i < len(s.lines); i++ {
		if s.owners[i] == ownerProfiler && best >= 0 && s.owners[best] >= ownerLibrary {
			break
		}
		if s.owners[i] > ownerNone && (best < 0 || s.owners[i] > s.owners[best]) {
			best = i
		}
	}
	return best
}

func (s *named) function(i int) string {
	if i < 0 || i >= len(s.lines) {
		return ""
	}
	return s.lines[i].Function
}

// caller returns the nearest of the program's functions that led to the one at i, and has a
// name of its own. With foreign it must be of another package: a helper that many share says
// little by itself.
func (s *named) caller(i int, foreign bool) string {
	if i < 0 || (foreign && packageOf(s.lines[i].Function) == "main") {
		return ""
	}
	inner := s.lines[i].Function
	for j := i + 1; j < len(s.lines) && s.owners[j] != ownerProfiler; j++ {
		outer := s.lines[j].Function
		if s.owners[j] == ownerProgram && outer != inner && outer != "main.main" && !isClosure(outer) &&
			!strings.HasPrefix(inner, outer+".") && (!foreign || packageOf(outer) != packageOf(inner)) {
			return outer
		}
	}
	return ""
}

// isClosure says whether a function has a name such as main.serve.func1 or main.serve.func1.2.
func isClosure(function string) bool {
	stem := strings.TrimRight(function, "0123456789.")
	return stem != function && strings.HasSuffix(stem, ".func")
}
