package labels

import (
	"encoding/binary"
	"encoding/hex"
	"sync"
	"sync/atomic"

	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/sample"
)

// Ticket numbers a span or a request. Whoever gives tickets out counts up from
// the clock, so those of an earlier profiler never come up again. Zero is none.
type Ticket uint64

const ticketLen = 16

// FirstTicket returns a number to count up from.
func FirstTicket() Ticket { return Ticket(clock.Monotonic()) }

// String returns the ticket as the value of a label.
func (t Ticket) String() string { return string(t.append(make([]byte, 0, ticketLen))) }

func (t Ticket) append(dst []byte) []byte {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], uint64(t))
	return hex.AppendEncode(dst, raw[:])
}

func parseTicket(text []byte) Ticket {
	var raw [8]byte
	if len(text) != ticketLen {
		return 0
	}
	if _, err := hex.Decode(raw[:], text); err != nil {
		return 0
	}
	return Ticket(binary.BigEndian.Uint64(raw[:]))
}

// Tickets returns the tickets among a sample's tags, and whether it has either label.
func Tickets(tags sample.Tags) (span, request Ticket, found bool) {
	for tag := range tags.All() {
		switch string(tag.Key) {
		case SpanKey:
			span, found = parseTicket(tag.Value), true
		case RequestKey:
			request, found = parseTicket(tag.Value), true
		}
	}
	return span, request, found
}

const (
	ledgerSlots = 1 << 16 // 1 MiB, taken when the first span starts
	maxProbes   = 32
)

// Ledger knows which spans run, and when the latest ones ended. Its zero value
// is ready, and any goroutine may use it.
//
// A ticket's low bits choose its slot in a ring. Tickets whose slot holds a
// running span are skipped, so a span is forgotten only a lap after it started
// and once it has ended, or when spans that never end have filled the ring. A
// forgotten span counts as ended: its samples lose a true tag, and none keeps a
// false one.
type Ledger struct {
	once  sync.Once
	slots atomic.Pointer[[ledgerSlots]ledgerSlot]
	last  atomic.Uint64
}

// ledgerSlot is written by clearing ticket, then end, then setting ticket, so a
// reader who sees the same ticket before and after end has that ticket's end.
type ledgerSlot struct {
	ticket atomic.Uint64
	end    atomic.Int64 // 0 while the span runs
}

func (l *Ledger) open() Ticket {
	l.once.Do(func() {
		l.last.Store(uint64(FirstTicket()))
		l.slots.Store(new([ledgerSlots]ledgerSlot))
	})
	for probe := 1; ; probe++ {
		t := l.last.Add(1)
		slot := &l.slots.Load()[t%ledgerSlots]
		if probe == maxProbes || slot.end.Load() != 0 || slot.ticket.Load() == 0 {
			slot.ticket.Store(0)
			slot.end.Store(0)
			slot.ticket.Store(t)
			return Ticket(t)
		}
	}
}

func (l *Ledger) close(t Ticket, now int64) {
	if slot := &l.slots.Load()[t%ledgerSlots]; slot.ticket.Load() == uint64(t) {
		slot.end.Store(now)
	}
}

// Ran says whether the span with ticket t had not yet ended at the given time.
func (l *Ledger) Ran(t Ticket, at int64) bool {
	slots := l.slots.Load()
	if slots == nil || t == 0 {
		return false
	}
	slot := &slots[t%ledgerSlots]
	if slot.ticket.Load() != uint64(t) {
		return false
	}
	end := slot.end.Load()
	return slot.ticket.Load() == uint64(t) && (end == 0 || at <= end)
}

// Strip appends tags to dst without the profiler's own labels, and without the
// span's if dropSpan is set. dst may be the start of tags itself.
func Strip(dst, tags sample.Tags, dropSpan bool) sample.Tags {
	rest := tags
	for tag := range tags.All() {
		size := tagHeader + len(tag.Key) + len(tag.Value)
		own := string(tag.Key) == SpanKey || string(tag.Key) == RequestKey
		if drop := own || (dropSpan && isSpanKey(tag.Key)); !drop {
			dst = append(dst, rest[:size]...)
		}
		rest = rest[size:]
	}
	return dst
}

// tagHeader is the size of the two lengths before each entry of a sample.Tags.
const tagHeader = 4
