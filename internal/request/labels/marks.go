package labels

import (
	"encoding/binary"

	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/sample"
)

// StartedBy goes before the keys of the tags that a goroutine has from a request that has ended.
const StartedBy = "started_by."

// tagHeader is the size of the two lengths before each entry of a sample.Tags.
const tagHeader = 4

// Marks is what the profiler's own labels say of a sample.
type Marks struct {
	Found bool   // the sample has such labels
	Span  Ticket // 0 for a span from before the profiler, too
	// InSpan says that the sample has the tags of a span that the profiler wrapped.
	InSpan bool
	Watch  Ticket // the innermost request that is watched

	scopes []byte
}

// Read finds the marks among a sample's tags. They point into those.
func Read(tags sample.Tags) (m Marks) {
	for tag := range tags.All() {
		switch string(tag.Key) {
		case SpanKey:
			m.Found, m.InSpan, m.Span = true, true, ParseTicket(tag.Value)
		case RequestKey:
			m.Found, m.scopes = true, tag.Value
		}
	}
	for s := range scopes(m.scopes) {
		if s.kind == watchScope {
			m.Watch = s.ticket
		}
	}
	return m
}

// Expiring returns a ticket that is open at the given time, and whose end will change
// the tags: that of a request if there is one, or else of a call of Do. It may be 0.
func (m *Marks) Expiring(requests *Ledger, at int64) (t Ticket) {
	ofRequest := false
	for s := range scopes(m.scopes) {
		if (s.kind != doScope || !ofRequest) && requests.Ran(s.ticket, at) {
			t, ofRequest = s.ticket, s.kind != doScope
		}
	}
	return t
}

// Strip appends to dst the tags from which the marks were read, as a profile shows them:
// without the profiler's own labels, without the span's if dropSpan is set, and with
// [StartedBy] before those whose scope has ended. Ended may be nil, if none has.
func (m *Marks) Strip(dst, tags sample.Tags, dropSpan bool, ended func(Ticket) bool) sample.Tags {
	var room [sample.MaxValueLen/(1+ticketLen) + 1]scope
	list := m.appendScopes(room[:0], ended)
	rest := tags
	for tag := range tags.All() {
		entry := rest[:tagHeader+len(tag.Key)+len(tag.Value)]
		rest = rest[len(entry):]
		switch key := tag.Key; {
		case string(key) == SpanKey, string(key) == RequestKey, dropSpan && isSpanKey(key):
		case len(list) > 0 && !tag.More && outlived(list, key):
			dst = appendStartedBy(dst, entry, tag)
		default:
			dst = append(dst, entry...)
		}
	}
	return dst
}

// appendScopes appends the scopes, with a ticket of 0 for those that are over, or nothing
// if none is. A call of Do is over only when the request around it is too.
func (m *Marks) appendScopes(list []scope, ended func(Ticket) bool) []scope {
	if ended == nil {
		return nil
	}
	requestEnded, found := false, false
	for s := range scopes(m.scopes) {
		if s.kind != doScope {
			requestEnded = ended(s.ticket)
		}
		if requestEnded && (s.kind != doScope || ended(s.ticket)) {
			s.ticket, found = 0, true
		}
		list = append(list, s)
	}
	if !found {
		return nil
	}
	return list
}

func outlived(list []scope, key []byte) bool {
	var room [keyHashLen]byte
	hash := appendKeyHash(room[:0], key)
	for i := len(list) - 1; i >= 0; i-- {
		if list[i].has(hash) {
			return list[i].ticket == 0
		}
	}
	return false
}

func appendStartedBy(dst, entry sample.Tags, tag sample.Tag) sample.Tags {
	var room [len(StartedBy) + sample.MaxKeyLen]byte
	at := len(dst)
	dst = sample.AppendTag(dst, append(append(room[:0], StartedBy...), tag.Key...), tag.Value)
	binary.LittleEndian.PutUint16(dst[at+2:], binary.LittleEndian.Uint16(entry[2:])) // it says if the value was cut
	return dst
}

// Shown returns a set that this package has made as the tags of a sample, without the
// profiler's own.
func Shown(set *goruntime.LabelSet) (tags sample.Tags) {
	if !goruntime.LabelSetsKnown() {
		return nil
	}
	for i, l := range set.Pairs() {
		if i == sample.MaxTags {
			return sample.AppendMore(tags)
		}
		if l.Key != SpanKey && l.Key != RequestKey {
			tags = sample.AppendTag(tags, l.Key, l.Value)
		}
	}
	return tags
}
