//go:build !go1.27

package goruntime

import "reflect"

// recordType returns a struct like one in internal/profilerecord. A program has the real types
// only if it links runtime/pprof's writers, which the profiler does only for goroutineleak.
func recordType(name string) (reflect.Type, bool) {
	switch name {
	case "MemProfileRecord":
		return reflect.TypeFor[struct {
			AllocBytes, FreeBytes, AllocObjects, FreeObjects int64
			Stack                                            []uintptr
		}](), true
	case "BlockProfileRecord":
		return reflect.TypeFor[struct {
			Count, Cycles int64
			Stack         []uintptr
		}](), true
	}
	return reflect.TypeFor[struct{ Stack []uintptr }](), true
}
