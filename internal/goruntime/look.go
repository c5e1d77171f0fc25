package goruntime

import (
	"iter"
	"reflect"
	"runtime"
	"slices"
	"unsafe"

	"github.com/selfperf/selfperf/internal/sample"
)

// MaxLinks is the most frames that a [Look] has.
const MaxLinks = 128

// Look is what can be read of a goroutine in place, without following any pointer that might
// fault. It holds only numbers.
type Look struct {
	Glance
	G      uint64
	Time   int64  // set by a [Lookout]
	Parent uint64 // the ID of the goroutine that started it
	Labels uint64 // the address of its label set, which may have been freed since
	TID    int32  // of its thread, if it runs or is in a call
	InC    bool

	// Depth is the number of links. It is -1, and the rest is not set, if the stack was not read.
	Depth      int
	Lo, Hi, LR uint64
	Top        [sample.TopBytes / 8]uint64 // from the word beneath SP
	Links      [MaxLinks]sample.Link
}

// ID returns the ID of the goroutine at g.
func (gs *Goroutines) ID(g uint64) uint64 { return peek[uint64](g + gs.GID) }

// Parent returns the ID of the goroutine that started the one at g.
func (gs *Goroutines) Parent(g uint64) uint64 { return peek[uint64](g + gs.gParent) }

// LabelsAt returns the address of the label set of the goroutine at g, for comparing.
//
//go:nosplit
func (gs *Goroutines) LabelsAt(g uint64) uint64 { return peek[uint64](g + gs.GLabels) }

// Address returns what [Goroutines.LabelsAt] does for a goroutine that has the set.
func (s *LabelSet) Address() uint64 { return uint64(uintptr(unsafe.Pointer(s))) }

// Look fills l from the goroutine at g, which was as seen a moment ago. It has no stack if the
// goroutine runs or has moved.
func (gs *Goroutines) Look(g uint64, seen Glance, l *Look) {
	l.Glance = seen
	gs.describe(g, l)
	if guard(func() { gs.walk(l) }); gs.Glance(g) != seen {
		l.Depth = -1
	}
}

//go:nosplit
func (gs *Goroutines) describe(g uint64, l *Look) {
	l.G, l.Parent, l.Labels = g, peek[uint64](g+gs.gParent), gs.LabelsAt(g)
	l.TID, l.InC, l.Depth = 0, false, -1
	if l.Status == Running || l.Status == Syscall {
		l.TID, l.InC = gs.Thread(g)
	}
}

// walk follows the frame pointers. Stacks lie in the heap's arenas, which stay mapped unless
// GODEBUG says otherwise, so it cannot fault if the bounds were once those of a stack.
//
//go:nosplit
func (gs *Goroutines) walk(l *Look) {
	l.Lo, l.Hi, l.LR = gs.load(l.G+gs.GStackLo), gs.load(l.G+gs.GStackHi), 0
	fp := peek[uint64](l.G + gs.gSyscallBP)
	if l.Status != Syscall {
		fp, l.LR = peek[uint64](l.G+gs.GSchedBP), peek[uint64](l.G+gs.GSchedLR)
	}
	if l.Status == Running || !gs.settled(l) || l.SP < l.Lo+8 || l.SP >= l.Hi {
		return
	}
	for i := range uint64(len(l.Top)) {
		if at := l.SP - 8 + 8*i; at < l.Hi {
			l.Top[i] = peek[uint64](at)
		}
	}
	n := 0
	for from := l.Lo + 8; n < MaxLinks && fp%8 == 0 && from <= fp && fp <= l.Hi-24; n++ {
		link := &l.Links[n]
		link.FP, link.Return, link.Beside = fp, peek[uint64](fp+8), peek[uint64](fp+16)
		if runtime.GOARCH == "arm64" {
			link.Beside = peek[uint64](fp - 8)
		}
		from, fp = fp+8, peek[uint64](fp)
	}
	if gs.settled(l) {
		l.Depth = n
	}
}

// settled says whether the bounds in l are the goroutine's. The runtime writes them one by
// one, but only under a status that is refused here.
//
//go:nosplit
func (gs *Goroutines) settled(l *Look) bool {
	switch uint32(gs.load(l.G + gs.GStatus)) { // the upper half is another field
	case statusRunnable, statusSyscall, statusWaiting, statusPreempted, statusLeaked:
		return l.Lo != 0 && gs.load(l.G+gs.GStackLo) == l.Lo && gs.load(l.G+gs.GStackHi) == l.Hi
	}
	return false
}

// Receiver returns the place that the compiler keeps for the first argument of the function
// which links[i] returns to. It holds the argument only if the function needs it after a call.
func (l *Look) Receiver(i int) (value uint64) {
	if i+1 >= l.Depth {
		return 0
	}
	if runtime.GOARCH == "amd64" {
		return l.Links[i+1].Beside
	}
	if i+2 < l.Depth { // on arm64 it is above the caller's own link
		guard(func() { value = Word(l.Links[i+2].FP + 16) })
	}
	return value
}

// AppendOuterWords appends at most n words from the outer end of the stack of the goroutine at
// g. Those frames stand still even while it runs. Some words are leftovers.
func (gs *Goroutines) AppendOuterWords(words []uint64, g uint64, seen Glance, n int) []uint64 {
	lo, hi := gs.load(g+gs.GStackLo), gs.load(g+gs.GStackHi)
	size := hi - lo
	if size < smallestStack || size&(size-1) != 0 {
		return words
	}
	from := hi - min(size, 8*uint64(n))
	if seen.Status != Running {
		from = max(from, seen.SP)
	}
	guard(func() {
		for at := from; at < hi; at += 8 {
			words = append(words, peek[uint64](at))
		}
	})
	return words
}

// Refers says whether the code of the function at pc holds an address in a range, as it does
// that of a global variable which it uses.
func Refers(pc, lo, hi uint64) bool {
	f, ok := FuncAt(pc)
	return ok && slices.ContainsFunc(f.references(), func(addr uint64) bool { return lo <= addr && addr <= hi })
}

// Follow returns the first word of an object of Go's, or 0 if there is none.
func Follow(pointer uint64) (word uint64) {
	if mayRead(pointer, 8) {
		guard(func() { word = Word(pointer) })
	}
	return word
}

// findWaitFields finds the record in which a goroutine notes what it waits for. Without it,
// gWaiting stays 0.
func (gs *Goroutines) findWaitFields() {
	g, err := typeOfG()
	if err != nil {
		return
	}
	waiting, ok := g.FieldByName("waiting")
	if ok && waiting.Type.Kind() == reflect.Pointer && findIn(waiting.Type.Elem(), []field{
		{&gs.sudogElem, "elem.vu", 8}, {&gs.sudogChannel, "c.maybeTraceablePtr.vu", 8}, {&gs.sudogNext, "waitlink", 8},
		{&gs.sudogTime, "acquiretime", 8}, {&gs.sudogTicket, "ticket", 4},
	}) == nil {
		gs.gWaiting = uint64(waiting.Offset)
	}
}

// Semaphore returns the address that the goroutine at g waits on, if it waits for a mutex, or
// else 0. Timed says that the runtime has noted when, and so can record the wait, and first that
// the goroutine is next in line.
func (gs *Goroutines) Semaphore(g uint64) (addr uint64, timed, first bool) {
	if gs.gWaiting == 0 {
		return 0, false, false
	}
	sudog := peekPointer(g + gs.gWaiting)
	if sudog == nil {
		return 0, false, false
	}
	defer runtime.KeepAlive(sudog)
	at := uint64(uintptr(sudog))
	return peek[uint64](at + gs.sudogElem), peek[uint64](at+gs.sudogTime) != 0, peek[uint32](at+gs.sudogTicket) != 0
}

// Channels yields the addresses of the first few channels that the goroutine at g waits for,
// and for each whether it has a value to send or a place for one to receive.
func (gs *Goroutines) Channels(g uint64) iter.Seq2[uint64, bool] {
	const most = 4
	return func(yield func(uint64, bool) bool) {
		if gs.gWaiting == 0 {
			return
		}
		sudog := peekPointer(g + gs.gWaiting)
		for i := 0; i < most && sudog != nil; i++ {
			at := uint64(uintptr(sudog))
			channel, value, next := peek[uint64](at+gs.sudogChannel), peek[uint64](at+gs.sudogElem), peekPointer(at+gs.sudogNext)
			runtime.KeepAlive(sudog)
			if channel == 0 || !yield(channel, value != 0) {
				return
			}
			sudog = next
		}
	}
}
