//go:build linux && (amd64 || arm64)

package bpf

import (
	"encoding/binary"
	"fmt"
)

// functionInfo is struct bpf_func_info.
type functionInfo struct{ start, typeID uint32 }

// describeFunctions returns BTF that declares the functions at the given starts
// as global, each int f(int). The verifier checks a global function once, on
// its own, and not again at each call. That is what lets the program loop
// thousands of times on kernels without bpf_loop, and still load at once.
func describeFunctions(starts []int) (btf []byte, functions []functionInfo) {
	const (
		magic, version, headerSize       = 0xeb9f, 1, 24
		kindInt, kindFunc, kindPrototype = 1 << 24, 12 << 24, 13 << 24
		signed, static, global           = 1 << 24, 0, 1
	)
	const intID, entryPrototypeID, prototypeID, entryID = 1, 2, 3, 4

	names := []byte{0}
	name := func(s string) uint32 {
		at := len(names)
		names = append(append(names, s...), 0)
		return uint32(at)
	}
	// Each is a struct btf_type {name, info, size or type}, and its appendix.
	types := []uint32{
		name("int"), kindInt, 4, signed | 32,
		0, kindPrototype, intID,
		0, kindPrototype | 1, intID, name("n"), intID,
		name("selfperf"), kindFunc | static, entryPrototypeID,
	}
	functions = []functionInfo{{0, entryID}}
	for i, start := range starts {
		types = append(types, name(fmt.Sprint("selfperf_", i)), kindFunc|global, prototypeID)
		functions = append(functions, functionInfo{uint32(start), uint32(entryID + 1 + i)})
	}

	size := uint32(4 * len(types))
	header := []uint32{version<<16 | magic, headerSize, 0, size, size, uint32(len(names))} // struct btf_header
	for _, word := range append(header, types...) {
		btf = binary.LittleEndian.AppendUint32(btf, word)
	}
	return append(btf, names...), functions
}
