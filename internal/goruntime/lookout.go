package goruntime

import (
	"os"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"
)

// Bounds on the work and the memory of a lookout.
const (
	// MaxLookedAt is the most goroutines that a lookout looks at. With more it does nothing.
	MaxLookedAt = 1 << 15

	stacksPerRound = 128
	ringWords      = 1 << 16

	lookWords   = uint64(unsafe.Sizeof(Look{}) / 8)
	headerWords = uint64(unsafe.Offsetof(Look{}.Lo) / 8)
	linksAt     = uint64(unsafe.Offsetof(Look{}.Links) / 8)
)

// Lookout looks at goroutines from a thread that has no processor, as the runtime's own
// monitor does. So it is on time when every processor is taken, and does not wake the
// scheduler when all are idle. It has one of two jobs: see [Goroutines.NewRecorder] and
// [Goroutines.NewSentry].
//
// Its goroutine tells the scheduler that it is in a system call, and stays in it. Code that
// runs there must be nosplit, and may not allocate, panic, write a pointer to the heap, or
// fault. That is why the shared fields are not of the types of sync/atomic, whose methods
// are ordinary calls in a build without inlining.
type Lookout struct {
	gs   *Goroutines
	done chan struct{}

	// Written by the owner.
	due    int64  // when rounds begin; 0 for never, negative to end
	period int64  // between rounds
	signal uint32 // a futex that changes when due has come nearer
	tail   uint64 // words of the ring that were read
	want   uint64 // a sentry's fingerprint
	ignore uint64 // a g that a sentry's fingerprint leaves out
	alert  uint32 // the eventfd that a recorder writes to next, or 0; it clears this when it does

	// Written by the lookout.
	self   uint64 // its own g
	head   uint64 // words of the ring that were written
	rounds int64  // in which a sentry saw no change
	quiet  int64  // the time of the last of those
	alarm  int64  // the due time under which a sentry saw a change

	// The lookout's own.
	// round is called indirectly, which starts the linker's count of nosplit frames anew.
	// A build without optimization would exceed its limit, so run makes the room itself.
	round   func(l *Lookout, due, now int64)
	again   Glance
	wakeFD  int
	ring    []uint64 // looks, cut after their last link. One without a g ends a round.
	seen    []uint64 // a hash of each goroutine's last look
	tasks   Tasks
	cursors [2]uint32 // of the tasks, in the last two rounds
	look    Look
	random  uint64
	scratch [2]int64 // for system calls
}

// HasLookout says whether a lookout can run in this program. Two debugging settings make the
// runtime unmap memory that it has freed.
func HasLookout() bool {
	settings := os.Getenv("GODEBUG")
	return supported && !instrumented && !strings.Contains(settings, "harddecommit") && !strings.Contains(settings, "efence")
}

// Tasks is a ring of slots that are filled in turn, and are nil again when their work is done.
type Tasks struct {
	slots  []uintptr
	cursor *uint32
}

// TasksIn takes a power of two of slots, and the count of those that have been filled.
func TasksIn[T any](slots []atomic.Pointer[T], cursor *atomic.Uint32) Tasks {
	return Tasks{unsafe.Slice((*uintptr)(unsafe.Pointer(&slots[0])), len(slots)), (*uint32)(unsafe.Pointer(cursor))}
}

// NewRecorder starts a lookout that notes each move of a goroutine with labels, for [Lookout.Next].
func (gs *Goroutines) NewRecorder(tasks Tasks) *Lookout {
	return gs.start(&Lookout{round: (*Lookout).record, tasks: tasks, ring: make([]uint64, ringWords), seen: make([]uint64, MaxLookedAt)})
}

// Alert has a recorder write once to an eventfd, when a task has lasted from one round to the
// next or the ring is half full. With 0 it will not. It reports whether the last alert had yet to come.
func (l *Lookout) Alert(fd int) (pending bool) { return atomic.SwapUint32(&l.alert, uint32(fd)) != 0 }

// NewSentry starts a lookout that writes to an eventfd when any goroutine has moved since
// [Lookout.Guard].
func (gs *Goroutines) NewSentry(wakeFD int) *Lookout {
	return gs.start(&Lookout{round: (*Lookout).compare, wakeFD: wakeFD})
}

func (gs *Goroutines) start(l *Lookout) *Lookout {
	l.gs, l.done, l.random = gs, make(chan struct{}), uint64(nanotime())|1
	go func() {
		defer close(l.done)
		UseLabelSet(nil)
		atomic.StoreUint64(&l.self, gs.Self())
		l.run()
	}()
	return l
}

// IsLookout reports whether a goroutine that began with f is a lookout.
func IsLookout(f Func) bool { return strings.Contains(f.Name(), "/goruntime.(*Goroutines).start.") }

// G returns the lookout's own g, or 0 until it has started. The lookout may be nil.
func (l *Lookout) G() uint64 {
	if l == nil {
		return 0
	}
	return atomic.LoadUint64(&l.self)
}

// Schedule has rounds begin at the given time, and follow each other by about period. With a
// time of 0 there are none. Putting them off costs no system call.
func (l *Lookout) Schedule(due int64, period time.Duration) {
	atomic.StoreInt64(&l.period, int64(period))
	for {
		before := atomic.LoadInt64(&l.due)
		if before < 0 {
			return
		}
		if atomic.CompareAndSwapInt64(&l.due, before, due) {
			if due != 0 && (before == 0 || due < before) {
				atomic.AddUint32(&l.signal, 1)
				futexWake(&l.signal)
			}
			return
		}
	}
}

// Close ends the lookout, and waits for that.
func (l *Lookout) Close() {
	l.Schedule(-1, 0)
	<-l.done
}

// Next takes a recorder's oldest look, if there is one. A look whose G is 0 says that all
// other goroutines with labels were, at its time, as they were last noted.
func (l *Lookout) Next(look *Look) bool {
	at := l.tail
	if at == atomic.LoadUint64(&l.head) {
		return false
	}
	words := (*[lookWords]uint64)(unsafe.Pointer(look))
	for i := uint64(0); i < headerWords || i < look.words(); i, at = i+1, at+1 {
		words[i] = l.ring[at%ringWords]
	}
	atomic.StoreUint64(&l.tail, at)
	return true
}

//go:nosplit
func (look *Look) words() uint64 {
	if look.Depth < 0 {
		return headerWords
	}
	return linksAt + 3*uint64(look.Depth)
}

// Fingerprint returns a number that changes when a goroutine moves, or runs in C. It leaves
// out the lookout and the goroutine at ignore.
//
//go:nosplit
func (l *Lookout) Fingerprint(ignore uint64, scratch *[2]int64) (sum uint64) {
	var seen Glance
	self := atomic.LoadUint64(&l.self)
	for i, n := 0, l.gs.Len(); i < n; i++ {
		if g := l.gs.At(i); g != ignore && g != self {
			l.gs.glance(g, &seen)
			sum += seen.hash(g)
			if seen.Status == Syscall {
				tid, _ := l.gs.Thread(g)
				sum += threadCPU(tid, scratch)
			}
		}
	}
	return sum
}

//go:nosplit
func (seen *Glance) hash(with uint64) uint64 {
	const odd = 0x9e3779b97f4a7c15
	h := (with*odd^seen.ID)*odd ^ seen.SP
	h = (h*odd^seen.PC)*odd ^ uint64(seen.Turn)<<16 ^ uint64(seen.Status)<<8 ^ uint64(seen.Reason)
	return h*odd ^ h>>32
}

// Guard has a sentry compare the goroutines with a fingerprint from now on.
func (l *Lookout) Guard(fingerprint, ignore uint64, period time.Duration) {
	atomic.StoreUint64(&l.want, fingerprint)
	atomic.StoreUint64(&l.ignore, ignore)
	l.Schedule(nanotime()+int64(period), period)
}

// Report returns in how many rounds so far a sentry saw no change, the time of the last, and
// whether it has seen a change since [Lookout.Guard].
func (l *Lookout) Report() (rounds, quiet int64, moved bool) {
	moved = atomic.LoadInt64(&l.alarm) == atomic.LoadInt64(&l.due)
	return atomic.LoadInt64(&l.rounds), atomic.LoadInt64(&l.quiet), moved
}

// loop is all that runs without a processor.
//
//go:nosplit
func (l *Lookout) loop() {
	for next := int64(0); ; {
		signal, due, now := atomic.LoadUint32(&l.signal), atomic.LoadInt64(&l.due), nanotime()
		switch {
		case due < 0:
			return
		case due == 0 || due == atomic.LoadInt64(&l.alarm):
			futexWait(&l.signal, signal, int64(time.Hour), &l.scratch)
		case now < max(due, next):
			futexWait(&l.signal, signal, max(due, next)-now, &l.scratch)
		default:
			// Chance keeps periodic work from falling in step with the rounds.
			l.random ^= l.random << 13
			l.random ^= l.random >> 7
			l.random ^= l.random << 17
			next = now + atomic.LoadInt64(&l.period)*int64(192+l.random%128)/256
			l.round(l, due, now)
		}
	}
}

//go:nosplit
func (l *Lookout) compare(due, now int64) {
	if l.Fingerprint(atomic.LoadUint64(&l.ignore), &l.scratch) == atomic.LoadUint64(&l.want) {
		atomic.StoreInt64(&l.quiet, now)
		atomic.AddInt64(&l.rounds, 1)
		return
	}
	atomic.StoreInt64(&l.alarm, due)
	writeEvent(l.wakeFD, &l.scratch)
}

// record is one round. If the ring fills up, the round has no end, and what was not noted is
// still a change in the next.
//
//go:nosplit
func (l *Lookout) record(_, now int64) {
	if l.taskLasts() || l.head-atomic.LoadUint64(&l.tail) > ringWords/2 {
		if fd := atomic.SwapUint32(&l.alert, 0); fd != 0 {
			writeEvent(int(fd), &l.scratch)
		}
	}
	n := l.gs.Len()
	if n > len(l.seen) {
		return
	}
	l.look.Time = now
	for i, stacks := 0, 0; i < n; i++ {
		g := l.gs.At(i)
		labels := l.gs.LabelsAt(g)
		if labels == 0 && l.seen[i] == 0 {
			continue
		}
		l.gs.glance(g, &l.look.Glance)
		hash := l.look.hash(labels)
		if labels == 0 {
			hash = 0
		}
		if hash == l.seen[i] && l.look.Status != Running {
			continue
		}
		if l.gs.describe(g, &l.look); labels != 0 && stacks < stacksPerRound {
			l.gs.walk(&l.look)
			if l.gs.glance(g, &l.again); l.again.hash(labels) != hash {
				l.look.Depth = -1
			}
		}
		if !l.push() {
			return
		}
		stacks++
		if l.seen[i] = hash; l.look.Depth < 0 && labels != 0 {
			l.seen[i] = 1 // to try again
		}
	}
	l.look.G, l.look.Depth = 0, -1
	l.push()
}

// taskLasts looks at the tasks that began between the last two rounds.
//
//go:nosplit
func (l *Lookout) taskLasts() bool {
	from, to, size := l.cursors[0], l.cursors[1], uint32(len(l.tasks.slots))
	l.cursors[0], l.cursors[1] = to, atomic.LoadUint32(l.tasks.cursor)
	for i := to - min(to-from, size); i != to; i++ {
		if atomic.LoadUintptr(&l.tasks.slots[(i+1)&(size-1)]) != 0 {
			return true
		}
	}
	return false
}

//go:nosplit
//go:nocheckptr
func (l *Lookout) push() bool {
	n := l.look.words()
	if l.head+n-atomic.LoadUint64(&l.tail) > ringWords {
		return false
	}
	words := (*[lookWords]uint64)(unsafe.Pointer(&l.look))
	for i := range n {
		l.ring[(l.head+i)%ringWords] = words[i]
	}
	atomic.StoreUint64(&l.head, l.head+n)
	return true
}

// The runtime keeps this name open to other packages: see go.dev/issue/67401.
//
//go:linkname nanotime runtime.nanotime
func nanotime() int64
