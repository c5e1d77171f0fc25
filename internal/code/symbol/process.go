package symbol

import (
	"github.com/selfperf/selfperf/internal/code/mapping"
	"github.com/selfperf/selfperf/internal/code/symbol/native"
	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/sample"
)

// maxFailedSearches ends the search for plugins where it does not work.
const maxFailedSearches = 8

// process is the [Files] of our own process.
type process struct {
	maps   *mapping.Table
	native *native.Symbolizer

	goFiles        []model.Mapping // the program, and the plugins met so far
	failedSearches int
}

// ProcessFiles returns the files of our own process, for one [Symbolizer]. It
// uses only those methods of maps that any goroutine may call. A mapping must not
// be pruned before the profiles that have its ID are named.
func ProcessFiles(maps *mapping.Table, names *native.Symbolizer) Files {
	return &process{maps: maps, native: names, goFiles: []model.Mapping{maps.Main().Model()}}
}

func (p *process) Program() (model.Mapping, bool) { return p.goFiles[0], true }

func (p *process) Mapping(f sample.Frame) (model.Mapping, bool) {
	if f.Mapping != 0 {
		if m := p.maps.ByID(f.Mapping); m != nil {
			return m.Model(), true
		}
	}
	if f.Kind != sample.Go {
		return model.Mapping{}, false
	}
	for _, m := range p.goFiles {
		// Some systems tell us the program's path, but not its place.
		if m.Limit == 0 || m.Start <= f.Addr && f.Addr < m.Limit {
			return m, true
		}
	}
	return p.findGoFile(f.Addr)
}

// findGoFile finds a plugin, or the library that holds the Go runtime. Go code is
// never unloaded, so one look at the present mappings holds for all time. It takes
// a table of its own for that, since the reader goroutine owns the other.
func (p *process) findGoFile(addr uint64) (model.Mapping, bool) {
	if _, isGo := goruntime.FuncAt(addr); !isGo || p.failedSearches == maxFailedSearches {
		return model.Mapping{}, false
	}
	maps := mapping.New(mapping.Options{})
	defer maps.Close()
	m := maps.Lookup(addr, 0)
	if m == nil {
		p.failedSearches++
		return model.Mapping{}, false
	}
	p.goFiles = append(p.goFiles, m.Model())
	return m.Model(), true
}

func (p *process) Lines(frames []sample.Frame) [][]model.Line {
	inMapping := map[uint32][]int{}
	for i, f := range frames {
		inMapping[f.Mapping] = append(inMapping[f.Mapping], i)
	}
	lines := make([][]model.Line, len(frames))
	for id, members := range inMapping {
		addrs := make([]uint64, len(members))
		for i, member := range members {
			addrs[i] = frames[member].Addr
		}
		for i, found := range p.native.Lines(p.maps.ByID(id), addrs) {
			lines[members[i]] = found
		}
	}
	return lines
}
