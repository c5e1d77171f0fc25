package goruntime

import (
	"runtime/pprof"
	"testing"
)

func TestRecordsAreThoseOfTheRuntime(t *testing.T) {
	pprof.Lookup("heap") // which links the real types
	for _, name := range []string{"MemProfileRecord", "BlockProfileRecord", "StackRecord"} {
		list, linked := typeNamed("[]profilerecord." + name)
		if ours, ok := recordType(name); !linked || !ok || !ours.ConvertibleTo(list.Elem()) {
			t.Errorf("%s is %v, and we take it for %v", name, list, ours)
		}
	}
}
