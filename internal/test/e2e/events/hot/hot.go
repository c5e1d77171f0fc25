// Package hot has calls that only a profile makes the compiler inline or devirtualize,
// and one that it must leave alone. It imports nothing, so building it with a profile
// compiles nothing else.
package hot

// Mixer is what [Run] calls through.
type Mixer interface{ Mix(x uint64) uint64 }

// Often is the Mixer that runs.
type Often struct{}

// Mix implements [Mixer].
//
//go:norace
func (Often) Mix(x uint64) uint64 {
	for i := range uint64(2000) {
		x = x*31 + i
	}
	return x
}

// Run is a step of about a millisecond. With an n of 0 it would call never.
//
//go:noinline
func Run(m Mixer, n int) (x uint64) {
	if n == 0 {
		return never(1)
	}
	for range n {
		x = heavy(x)
		x = m.Mix(x)
	}
	return x
}

// heavy and never are too large to be inlined as a rule: each has two calls that are not.
func heavy(x uint64) uint64 {
	for range 4000 {
		x = x*6364136223846793005 + 1
	}
	if x == 0 {
		return opaque(opaque(x))
	}
	return x
}

func never(x uint64) uint64 { return opaque(x) + opaque(x+1) }

//go:noinline
func opaque(x uint64) uint64 { return x + 1 }
