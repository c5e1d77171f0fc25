package wall

import (
	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/request/labels"
)

// slot is what the last tick saw of one g. It is small, since each tick reads all.
type slot struct {
	g    uint64 // 0 until it has been looked at
	seen goruntime.Glance
	// Of a span and a request that were running, whose end changes the tags.
	span, request labels.Ticket
	visit         *visit // without a record if its time is not counted
	// recheck says that it needs attention even if it has not moved.
	recheck bool
}

const partLength = 512

// part has the slots of some goroutines, and room for their visits, so that a scan allocates nothing.
type part struct {
	slots  [partLength]slot
	visits [partLength]visit
}

// parts has a slot for each g. Its zero value is empty.
type parts struct {
	all    []*part
	coming chan []*part // while more are being made
}

func newParts(n int) (made []*part) {
	for range n {
		p := new(part)
		for i := range p.slots {
			p.slots[i].visit = &p.visits[i]
		}
		made = append(made, p)
	}
	return made
}

// hold reports whether there are n slots, and otherwise has them made. Many are made by another
// goroutine, because whoever allocates may have to help the collector, and the caller holds a lock.
func (ps *parts) hold(n int, wait bool) bool {
	const few = 2
	for len(ps.all)*partLength < n {
		switch missing := (n+partLength-1)/partLength - len(ps.all); {
		case ps.coming != nil && (wait || len(ps.coming) > 0):
			ps.all, ps.coming = append(ps.all, <-ps.coming...), nil
		case ps.coming != nil:
			return false
		case missing <= few || wait:
			ps.all = append(ps.all, newParts(missing)...)
		default:
			ps.coming = make(chan []*part, 1)
			go func(to chan<- []*part) { to <- newParts(missing) }(ps.coming)
		}
	}
	return true
}
