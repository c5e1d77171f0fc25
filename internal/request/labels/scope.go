package labels

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"iter"
	"math/bits"

	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/sample"
)

// The value of [RequestKey] says who set which tags. It is a list of scopes, outermost
// first: a request, and the requests and calls of Do inside it. A scope is written as its
// kind, its ticket, and a hash of each key that it set, all but the kind in hexadecimal.
// A tag belongs to the last scope that has its key. The value explains itself, since a
// goroutine may keep it long after the ledger has forgotten the tickets.
const (
	requestScope = 'r'
	watchScope   = 'w' // a request that is watched
	doScope      = 's'

	scopeKinds = string(requestScope) + string(watchScope) + string(doScope)
	keyHashLen = 6
)

// scope is one entry of that list.
type scope struct {
	kind   byte
	ticket Ticket
	keys   []byte
}

func scopes(value []byte) iter.Seq[scope] {
	return func(yield func(scope) bool) {
		for len(value) > ticketLen {
			s := scope{kind: value[0], ticket: ParseTicket(value[1 : 1+ticketLen]), keys: value[1+ticketLen:]}
			value = nil
			if next := bytes.IndexAny(s.keys, scopeKinds); next >= 0 {
				s.keys, value = s.keys[:next], s.keys[next:]
			}
			if !yield(s) {
				return
			}
		}
	}
}

func (s scope) has(hash []byte) bool {
	for keys := s.keys; len(keys) >= keyHashLen; keys = keys[keyHashLen:] {
		if bytes.Equal(keys[:keyHashLen], hash) {
			return true
		}
	}
	return false
}

// appendKeyHash appends 24 bits of a hash of as much of the key as a sample keeps.
func appendKeyHash[S string | []byte](dst []byte, key S) []byte {
	key = key[:min(len(key), sample.MaxKeyLen)]
	h := uint64(len(key))
	for ; len(key) >= 8; key = key[8:] {
		h = mix(h, binary.LittleEndian.Uint64([]byte(key[:8])))
	}
	for i := range len(key) {
		h = mix(h, uint64(key[i]))
	}
	return hex.AppendEncode(dst, []byte{byte(h >> 24), byte(h >> 16), byte(h >> 8)})
}

func mix(h, word uint64) uint64 {
	high, low := bits.Mul64(h^word, 0x9e3779b97f4a7c15)
	return high ^ low
}

func appendScope(dst []byte, kind byte, t Ticket, tags []Label) []byte {
	dst = t.append(append(dst, kind))
	for i := range tags {
		dst = appendKeyHash(dst, tags[i].Key)
	}
	return dst
}

// withScope returns outer with one more scope, which owns the tags. If that is too long
// for a sample, a request begins a new list, and a call of Do stays out of it.
func withScope(outer string, kind byte, t Ticket, tags []Label) string {
	var room [sample.MaxValueLen]byte
	tags = tags[:min(len(tags), (len(room)-1-ticketLen)/keyHashLen)]
	if len(outer)+1+ticketLen+keyHashLen*len(tags) > len(room) {
		if kind == doScope {
			return outer
		}
		outer = ""
	}
	return string(appendScope(append(room[:0], outer...), kind, t, tags))
}

// Watched returns the value of [RequestKey] for a watched request that has no tags.
func Watched(t Ticket) string { return withScope("", watchScope, t, nil) }

// Do is [Replace]. Inside a request, the tags become those of the request once it has
// ended and the labels are restored. The ledger is that of requests, or nil.
func (l *Ledger) Do(ctx context.Context, add []Label) (context.Context, Saved) {
	var t Ticket
	if l != nil && len(add) > 0 && goruntime.LabelSetsKnown() {
		if outer := valueOf(goruntime.ContextLabelSet(ctx), RequestKey); outer != "" {
			if t = l.Open(clock.Monotonic()); t != 0 {
				add = append(add, Label{Key: RequestKey, Value: withScope(outer, doScope, t, add)})
			}
		}
	}
	ctx, saved := Replace(ctx, add)
	saved.ledger, saved.ticket = l, t
	return ctx, saved
}

// Room holds the labels of a usual request: one with up to two tags, and none around it.
type Room = goruntime.SmallLabelSet

// Request sets tags that end with a request. The goroutine keeps the labels that the context
// lacks. If the request is watched, watch is its ticket. Otherwise it ends when the labels are
// restored. The ledger may be nil, and so may room, which the labels may be put in.
func (l *Ledger) Request(c *Labeled, room *Room, watch Ticket, add []Label) (saved Saved) {
	kind, t, own := byte(watchScope), watch, Ticket(0)
	if l != nil && watch == 0 {
		own = l.Open(clock.Monotonic())
		kind, t = requestScope, own
	}
	switch add = sortUnique(add); {
	case t == 0:
		saved = push(c, add, true)
	case len(add) <= 2 && (len(add) == 0 || add[len(add)-1].Key < RequestKey) && goruntime.CurrentLabelSet() == nil && Lacks(c.Context):
		if room == nil {
			room = new(Room)
		}
		c.Set = room.Init(add, RequestKey, len(appendScope(room.Text[:0], kind, t, add)))
		goruntime.UseLabelSet(c.Set)
	default:
		saved = push(c, append(add, Label{Key: RequestKey, Value: withScope(outerScopes(c.Context), kind, t, add)}), true)
	}
	saved.ledger, saved.ticket = l, own
	return saved
}

// Lacks says whether ctx is known to have no labels.
func Lacks(ctx context.Context) bool {
	return goruntime.LabelSetsKnown() && goruntime.ContextLabelSet(ctx) == nil
}

// outerScopes returns the value of [RequestKey] in ctx, or else on the calling goroutine.
func outerScopes(ctx context.Context) string {
	if !goruntime.LabelSetsKnown() {
		return ""
	}
	fromContext := goruntime.ContextLabelSet(ctx)
	if value := valueOf(fromContext, RequestKey); value != "" {
		return value
	}
	return valueOf(goruntime.CurrentLabelSet().Checked(fromContext), RequestKey)
}
