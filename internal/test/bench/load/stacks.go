package load

import "runtime"

// allocateFrom has the runtime record so many allocation stacks, as a recursive parser would in time.
func allocateFrom(stacks int) {
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 1
	for path := range stacks {
		branch(path, 30)
	}
	runtime.GC()
	runtime.GC()
}

var allocated []byte

//go:noinline
func branch(path, depth int) {
	if depth == 0 {
		allocated = make([]byte, 64)
		return
	}
	if path%2 == 1 {
		branch(path/2, depth-1)
		runtime.KeepAlive(allocated) // so that the two calls stay apart
		return
	}
	branch(path/2, depth-1)
}
