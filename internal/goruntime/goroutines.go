package goruntime

import (
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"unsafe"
)

// Values of g.atomicstatus. The runtime has never given one a new meaning, and
// [LoadGoroutines] checks those that a goroutine can be put in at will.
const (
	statusRunnable  = 1
	statusRunning   = 2
	statusSyscall   = 3
	statusWaiting   = 4
	statusPreempted = 9
	statusLeaked    = 10
	statusScan      = 0x1000
)

// Status is what a goroutine does, as far as the scheduler knows.
type Status uint8

// The statuses.
const (
	Dead     Status = iota // or not yet started
	Runnable               // waits for a processor
	Running
	Syscall // or in C
	Waiting
)

// Glance is the little that must be read of a goroutine to tell that it has not
// moved: it has not if two glances are equal.
type Glance struct {
	ID     uint64
	SP, PC uint64 // where it left its stack; stale while it runs
	// Turn changes when it has run, or made another system call.
	Turn   uint32
	Status Status
	Reason uint8 // why it waits
}

// Goroutines reads the runtime's list of goroutines, without a lock and without
// stopping them. The list only grows, and the runtime frees no g, so an index
// names the same g for ever, though not the same goroutine.
type Goroutines struct {
	*Layout
	length, array uint64 // the addresses of allglen and allgptr

	gReason, gTurn, gStartPC           uint64
	gSyscallSP, gSyscallPC, gSyscallBP uint64
	mInCgo, mSyscallTick, mCgoCalls    uint64
	sudogTicket                        uint64
	gParent, gWaiting, sudogTime       uint64
	sudogElem, sudogChannel, sudogNext uint64
	reasons                            [256]string

	fence atomic.Uint32 // changing it keeps reads in order
}

// LoadGoroutines finds the list, and checks what it reads there.
func LoadGoroutines(l *Layout) (*Goroutines, error) {
	gs := &Goroutines{Layout: l}
	err := errors.New("reading it faulted")
	guard(func() {
		for _, step := range []func() error{gs.findFields, gs.findList, gs.findReasons, gs.verify} {
			if failure := step(); failure != nil {
				err = failure
				return
			}
		}
		err = nil
	})
	if err != nil {
		return nil, fmt.Errorf("unknown list of goroutines in %s: %w", runtime.Version(), err)
	}
	return gs, nil
}

func (gs *Goroutines) findFields() error {
	gs.findWaitFields()
	return findOffsets([]field{
		{&gs.gParent, "parentGoid", 8},
		{&gs.gReason, "waitreason", 1}, {&gs.gTurn, "trackingSeq", 1}, {&gs.gStartPC, "startpc", 8},
		{&gs.gSyscallSP, "syscallsp", 8}, {&gs.gSyscallPC, "syscallpc", 8}, {&gs.gSyscallBP, "syscallbp", 8},
	}, []field{
		{&gs.mInCgo, "incgo", 1}, {&gs.mSyscallTick, "syscalltick", 4}, {&gs.mCgoCalls, "ncgocall", 8},
	})
}

// Self returns the g of the calling goroutine.
func (*Goroutines) Self() uint64 { return CurrentLabelSlot().g }

// Len returns the length of the list.
//
//go:nosplit
func (gs *Goroutines) Len() int { return int(gs.load(gs.length)) }

// At returns the g at an index below [Goroutines.Len].
//
//go:nosplit
func (gs *Goroutines) At(i int) uint64 {
	// The runtime stores the array before the length, and frees one that the list has outgrown.
	for {
		n, array := gs.load(gs.length), gs.load(gs.array)
		if g := gs.load(array + 8*uint64(i)); gs.load(gs.array) == array && gs.load(gs.length) == n {
			return g
		}
	}
}

// load is peek for reads that must stay in order.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (*Goroutines) load(addr uint64) uint64 {
	if instrumented { // the race detector would take an atomic load for an access of its own
		return peek[uint64](addr)
	}
	return atomic.LoadUint64((*uint64)(unsafe.Add(nil, addr)))
}

// peek reads a field of a g, or a variable of the runtime: memory that is never
// freed, and so cannot fault.
//
//go:nosplit
//go:norace
//go:nocheckptr
func peek[T uint8 | uint32 | uint64](addr uint64) T {
	return *(*T)(unsafe.Add(nil, addr))
}

// peekPointer is peek for a field that holds a pointer, which the result keeps alive.
//
//go:norace
//go:nocheckptr
func peekPointer(addr uint64) unsafe.Pointer {
	return *(*unsafe.Pointer)(unsafe.Add(nil, addr))
}

// Glance reads the state of the goroutine at g. It may be changing, so the
// fields need not agree; those of two equal glances in a row do.
func (gs *Goroutines) Glance(g uint64) (seen Glance) {
	gs.glance(g, &seen)
	return seen
}

//go:nosplit
func (gs *Goroutines) glance(g uint64, seen *Glance) {
	switch peek[uint32](g+gs.GStatus) &^ statusScan {
	case statusRunnable, statusPreempted:
		seen.Status = Runnable
	case statusRunning, StatusCopyStack:
		seen.Status = Running
	case statusWaiting, statusLeaked:
		seen.Status = Waiting
	case statusSyscall:
		seen.Status, seen.Reason, seen.Turn = Syscall, 0, 0
		seen.ID, seen.SP, seen.PC = peek[uint64](g+gs.GID), peek[uint64](g+gs.gSyscallSP), peek[uint64](g+gs.gSyscallPC)
		if m := peek[uint64](g + gs.GM); m != 0 {
			seen.Turn = peek[uint32](m+gs.mSyscallTick) + uint32(peek[uint64](m+gs.mCgoCalls))<<16
		}
		return
	default:
		*seen = Glance{}
		return
	}
	seen.ID, seen.SP, seen.PC = peek[uint64](g+gs.GID), peek[uint64](g+gs.GSchedSP), peek[uint64](g+gs.GSchedPC)
	seen.Turn, seen.Reason = uint32(peek[uint8](g+gs.gTurn)), peek[uint8](g+gs.gReason)
}

// Thread returns the thread that works for the goroutine at g, or 0, and
// whether that is in a call to C.
//
//go:nosplit
func (gs *Goroutines) Thread(g uint64) (tid int32, inC bool) {
	m := peek[uint64](g + gs.GM)
	if m == 0 {
		return 0, false
	}
	return int32(peek[uint64](m + gs.MProcID)), peek[uint8](m+gs.mInCgo) != 0
}

// Reason returns the runtime's words for why a goroutine waits, such as "IO wait".
func (gs *Goroutines) Reason(reason uint8) string { return gs.reasons[reason] }

// Entry returns the address of the function with which the goroutine at g began.
func (gs *Goroutines) Entry(g uint64) uint64 { return peek[uint64](g + gs.gStartPC) }

// Labels calls read with the address of the goroutine's label set, and keeps
// that alive meanwhile.
func (gs *Goroutines) Labels(g uint64, read func(addr uint64)) {
	set := peekPointer(g + gs.GLabels)
	read(uint64(uintptr(set)))
	runtime.KeepAlive(set)
}

// Parked is where a goroutine that does not run has left its stack.
type Parked struct {
	Lo, Hi         uint64
	PC, SP, FP, LR uint64
	Stack          []byte // from the word beneath SP, where arm64 keeps its link
	StackAddr      uint64
}

// Copy copies as much of the stack of the goroutine at g as fits in buf. It
// fails if the goroutine is no longer as the glance saw it, or its stack has moved.
func (gs *Goroutines) Copy(g uint64, seen Glance, buf []byte) (p Parked, ok bool) {
	p = Parked{Lo: peek[uint64](g + gs.GStackLo), Hi: peek[uint64](g + gs.GStackHi), PC: seen.PC, SP: seen.SP}
	if seen.Status == Syscall {
		p.FP = peek[uint64](g + gs.gSyscallBP)
	} else {
		p.FP, p.LR = peek[uint64](g+gs.GSchedBP), peek[uint64](g+gs.GSchedLR)
	}
	if seen.Status == Running || p.SP < p.Lo+8 || p.SP >= p.Hi {
		return p, false
	}
	gs.fence.Add(1)
	if peek[uint32](g+gs.GStatus)&statusScan != 0 {
		return p, false // the collector may be moving the stack
	}
	p.StackAddr = p.SP - 8
	p.Stack = buf[:min(uint64(len(buf)), p.Hi-p.StackAddr)]
	if !guard(func() { Bytes(p.Stack, p.StackAddr) }) {
		return p, false
	}
	gs.fence.Add(1)
	return p, gs.Glance(g) == seen && peek[uint64](g+gs.GStackHi) == p.Hi
}
