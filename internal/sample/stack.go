package sample

// Kind says whose code a frame is, or what a made-up frame stands for.
type Kind uint8

// The kinds of frames. Those after Kernel have no address.
const (
	Go Kind = iota + 1
	Native
	Kernel
	HiddenKernel // [kernel]: in the kernel, at an address that we may not see
	Truncated    // [truncated]: frames are missing here
	Lost         // [lost]: samples that were taken and dropped
	Unsampled    // [unsampled]: time that no sample could cover
	Text         // made up by [TextFrame]; Addr is the number of its name
)

// Frame is one physical frame. It has no pointers and no padding that varies,
// so frames compare with ==.
type Frame struct {
	// Addr lies inside the instruction that was running: a sampled PC as it is,
	// a return address less one. Nothing later subtracts from it.
	Addr uint64
	// Mapping is the ID of a native frame's mapping when the sample was taken,
	// or 0 if that is unknown.
	Mapping uint32
	Kind    Kind
}

// Stack is an unwound sample.
type Stack struct {
	Meta
	Frames []Frame // leaf first
}
