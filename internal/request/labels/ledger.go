package labels

import (
	"encoding/binary"
	"encoding/hex"
	"sync"
	"sync/atomic"
	"time"

	"github.com/selfperf/selfperf/internal/platform/clock"
)

// Ticket names a span, a request, or a call of Do inside a request. It holds the
// microsecond in which that began and its slot in a [Ledger], so those of an earlier
// profiler never come up again. Zero is none.
type Ticket uint64

const (
	ticketLen = 16
	slotBits  = 16
	// Slots is the number of a ledger's slots. They take 1 MiB, from the first ticket on.
	Slots = 1 << slotBits
)

// Slot returns a number below [Slots] that no other open ticket of the ledger has.
func (t Ticket) Slot() int { return int(t % Slots) }

func (t Ticket) began() int64 { return int64(t>>slotBits) * int64(time.Microsecond) }

// String returns the ticket as it is in a label.
func (t Ticket) String() string { return string(t.append(make([]byte, 0, ticketLen))) }

func (t Ticket) append(dst []byte) []byte {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], uint64(t))
	return hex.AppendEncode(dst, raw[:])
}

// ParseTicket undoes [Ticket.String]. It returns 0 for any other text.
func ParseTicket(text []byte) Ticket {
	var raw [8]byte
	if len(text) != ticketLen {
		return 0
	}
	if _, err := hex.Decode(raw[:], text); err != nil {
		return 0
	}
	return Ticket(binary.BigEndian.Uint64(raw[:]))
}

const (
	maxProbes = 32
	// A ticket that was open for longer than brief keeps its slot for linger after its
	// end, by when its samples have been read.
	brief  = int64(50 * time.Millisecond)
	linger = int64(2 * time.Second)
	// longest is how long a forgotten ticket is taken to have been open, at most.
	longest = int64(time.Minute)
	// claimed is in a slot that is being filled.
	claimed = 1
)

// Ledger knows which tickets are open, and when the latest ones ended. Its zero value
// is ready, and any goroutine may use it.
//
// New tickets go round a ring of slots, and pass over those that are open or linger. So
// a ticket that is no longer in the ring has ended, and either long ago or soon after it began.
type Ledger struct {
	once  sync.Once
	first int64 // when the first ticket began; set before slots
	slots atomic.Pointer[[Slots]ledgerSlot]
	last  atomic.Uint32
}

// ledgerSlot is written by claiming ticket, clearing end, and then setting ticket, so a
// reader who sees the same ticket before and after end has that ticket's end.
type ledgerSlot struct {
	ticket atomic.Uint64
	end    atomic.Int64 // 0 while the ticket is open
}

// Open returns a ticket that begins now, or 0 if nearly all slots hold open ones.
func (l *Ledger) Open(now int64) Ticket { return l.take(now, false) }

// open is for spans, which programs may forget to end. In a ring full of those, one makes room.
func (l *Ledger) open() Ticket { return l.take(clock.Monotonic(), true) }

func (l *Ledger) take(now int64, evict bool) Ticket {
	l.once.Do(func() {
		l.first = now
		l.slots.Store(new([Slots]ledgerSlot))
	})
	slots := l.slots.Load()
	for probe, i := 1, l.last.Add(1)%Slots; probe <= maxProbes; probe, i = probe+1, l.last.Add(uint32(probe*probe))%Slots {
		slot := &slots[i]
		old, end := slot.ticket.Load(), slot.end.Load()
		lingers := probe <= maxProbes/2 && end-Ticket(old).began() > brief && now-end < linger
		free := old == 0 || (end != 0 && !lingers) || (evict && probe == maxProbes)
		if free && old != claimed && slot.ticket.CompareAndSwap(old, claimed) {
			t := Ticket(now/int64(time.Microsecond))<<slotBits | Ticket(i)
			slot.end.Store(0)
			slot.ticket.Store(uint64(t))
			return t
		}
	}
	return 0
}

// Cursor returns a number that grows as the ring is gone round. Modulo [Slots], it is the
// slot that was tried last. It is only to be read.
func (l *Ledger) Cursor() *atomic.Uint32 { return &l.last }

// Close ends a ticket, which may be 0. Only the first call counts.
func (l *Ledger) Close(t Ticket, now int64) {
	if t == 0 {
		return
	}
	if slot := &l.slots.Load()[t.Slot()]; slot.ticket.Load() == uint64(t) {
		slot.end.CompareAndSwap(0, now)
	}
}

// end returns when a ticket ended, or 0 if it is open, and whether the ring still has it.
func (l *Ledger) end(t Ticket) (end int64, known bool) {
	slots := l.slots.Load()
	if slots == nil || t == 0 {
		return 0, false
	}
	slot := &slots[t.Slot()]
	if slot.ticket.Load() != uint64(t) {
		return 0, false
	}
	end = slot.end.Load()
	return end, slot.ticket.Load() == uint64(t)
}

// Ran says whether a ticket is known to have been open at the given time.
func (l *Ledger) Ran(t Ticket, at int64) bool {
	end, known := l.end(t)
	return known && (end == 0 || at <= end)
}

// Ended says whether a ticket is known to have ended before the given time. That is never so
// for the tickets of another ledger.
func (l *Ledger) Ended(t Ticket, at int64) bool {
	if end, known := l.end(t); known {
		return end != 0 && at > end
	}
	// It was brief, or ended too long ago to linger. Then the time may still be within it, if
	// that is as long ago, as in a flight recorder.
	length := brief
	if clock.Monotonic()-at > linger {
		length = longest
	}
	return l.slots.Load() != nil && t.began()+int64(time.Microsecond) > l.first && at > t.began()+length
}
