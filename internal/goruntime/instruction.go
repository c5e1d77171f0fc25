package goruntime

import "encoding/binary"

// CodeAt returns four bytes of code that a thread has run, or 0 if they cannot be read.
func CodeAt(pc uint64) uint32 {
	var code [4]byte
	if _, isGo := FuncAt(pc); isGo || mayRead(pc, uint64(len(code))) { // a library may have been unloaded
		guard(func() { Bytes(code[:], pc) })
	}
	return binary.LittleEndian.Uint32(code[:])
}
