package native

import (
	"strconv"

	"github.com/selfperf/selfperf/internal/code/objfile"
	"github.com/selfperf/selfperf/internal/code/symbol/native/dwarf"
	"github.com/selfperf/selfperf/unwind"
)

// unnamedFunctions returns a function for each of addrs, which no symbol covers. Where
// the unwind table says where it begins, it is labelled as in libz.so.1+0x4a30.
//
// Each covers its address alone, since an entry of that table may also hold code that
// has a name, as the one for all stubs does.
func unnamedFunctions(file *objfile.File, addrs []uint64) []*function {
	if len(addrs) == 0 {
		return nil
	}
	table, prefix := file.UnwindTable(unwind.NewCache(1<<20)), file.Name()+"+0x"
	functions := make([]*function, len(addrs))
	for i, addr := range addrs {
		functions[i] = &function{Code: dwarf.Code{Lo: addr, Hi: addr + 1}}
		if start, _, ok := table.Function(addr); ok {
			functions[i].label = prefix + strconv.FormatUint(start, 16)
		}
	}
	return functions
}
