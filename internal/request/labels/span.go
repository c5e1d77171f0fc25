package labels

import (
	"cmp"
	"context"
	"encoding/hex"
	"slices"
	"sync/atomic"

	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/platform/clock"
)

// maxDepth bounds the chain of spans that one goroutine can return to, so that
// a loop which starts spans and never ends them keeps no more than that alive.
const maxDepth = 64

// SpanInfo describes a span that is about to be put on a goroutine.
type SpanInfo struct {
	// Linked says that samples get the IDs and the name. Otherwise the span is
	// there only to carry Request.
	Linked  bool
	TraceID [16]byte
	SpanID  [8]byte
	Name    string
	Parent  *Span   // the span in the context, or nil
	Ledger  *Ledger // nil if no profiler runs
	Request Ticket  // if the span is a request that is watched
}

// Span is the labels of one span. Goroutines that it started may keep it for
// long, so it holds no context, and after its end no other span that has ended.
type Span struct {
	set    *goruntime.LabelSet // in noted
	noted  goruntime.NotedLabelSet
	room   [5]Label // for the span's own labels, and the set's mark
	id     string
	ledger *Ledger
	ticket Ticket
	depth  int32

	ended atomic.Bool
	// outer is the span that the starting goroutine ran under before.
	outer atomic.Pointer[Span]

	// Only the call that ends the span uses the rest.

	starter goruntime.LabelSlot
	before  *goruntime.LabelSet
	// If another goroutine ends the span, the starter was handing out work, and
	// may have handed out the outer span too. It returns to the labels in
	// handBack, which name no span but home, the parent.
	handBack *goruntime.LabelSet
	home     *Span
}

// StartSpan puts a span's labels on the calling goroutine, beside those that it
// and ctx have, and returns a context with them all. The span is nil if labels
// cannot be read with this version of Go.
func StartSpan(ctx context.Context, info *SpanInfo) (context.Context, *Span) {
	if !goruntime.LabelSetsKnown() {
		return ctx, nil
	}
	s := &Span{starter: goruntime.CurrentLabelSlot(), before: goruntime.CurrentLabelSet()}
	fromContext := goruntime.ContextLabelSet(ctx)
	own := s.before.Checked(fromContext)
	s.findOuter(own, info.Parent)

	list := s.room[:0]
	if info.Request != 0 {
		outer := cmp.Or(valueOf(fromContext, RequestKey), valueOf(own, RequestKey))
		list = append(list, Label{Key: RequestKey, Value: withScope(outer, watchScope, info.Request, nil)})
	}
	if info.Linked {
		list = s.link(list, info)
	}
	// A span inside another usually replaces just the labels of that one.
	if !covers(list, own) || !covers(list, fromContext) {
		size := len(list) + max(len(own.Pairs()), len(fromContext.Pairs())) + 1
		list = combine(make([]Label, 0, size), own, fromContext, list)
	}
	s.set = s.noted.Init(list, s)
	goruntime.UseLabelSet(s.set)
	return &Labeled{Context: ctx, Set: s.set}, s
}

// covers says whether set is empty, or has just the keys of list.
func covers(list []Label, set *goruntime.LabelSet) bool {
	return len(set.Pairs()) == 0 || slices.EqualFunc(list, set.Pairs(), func(a, b Label) bool { return a.Key == b.Key })
}

// link takes a ticket, and appends the labels that name the span.
func (s *Span) link(add []Label, info *SpanInfo) []Label {
	if s.ledger = info.Ledger; s.ledger != nil {
		s.ticket = s.ledger.open()
	}
	const spanAt, traceAt = ticketLen, ticketLen + 2*len(info.SpanID)
	var room [traceAt + 2*len(info.TraceID)]byte
	text := string(hex.AppendEncode(hex.AppendEncode(s.ticket.append(room[:0]), info.SpanID[:]), info.TraceID[:]))
	s.id = text[spanAt:traceAt]
	return append(add,
		Label{Key: SpanKey, Value: text[:spanAt]},
		Label{Key: model.SpanIDKey, Value: s.id},
		Label{Key: model.SpanNameKey, Value: info.Name},
		Label{Key: model.TraceIDKey, Value: text[traceAt:]})
}

// findOuter works out where the goroutine, whose labels are own, returns to.
func (s *Span) findOuter(own *goruntime.LabelSet, parent *Span) {
	outer := spanOf(own)
	if outer == nil && parent != nil && parent.names(own) {
		outer = parent
	}
	s.handBack = s.before
	if outer == nil {
		return
	}
	for o := outer; o != nil && s.home == nil && parent != nil; o = o.outer.Load() {
		if o == parent {
			s.home = parent
		}
	}
	if s.home != outer {
		s.handBack = withSpan(own, s.home)
	}
	if outer.depth >= maxDepth {
		outer, s.before = s.home, s.handBack
	}
	if outer != nil {
		s.depth = outer.depth + 1
		s.outer.Store(outer)
	}
}

// ID returns the span's ID in hexadecimal, or "" if it is not linked.
func (s *Span) ID() string { return s.id }

// End takes the span's labels off the goroutine that started it, and off the
// calling one. It changes no goroutine that has gone on to another span. Only
// the first call counts.
func (s *Span) End() {
	if s.ended.Swap(true) {
		return
	}
	if s.ledger != nil {
		s.ledger.Close(s.ticket, clock.Monotonic())
	}
	outer := s.outer.Load()
	next := outer.running()
	current := goruntime.CurrentLabelSet()
	started := s.starter == goruntime.CurrentLabelSlot()
	if !started {
		s.starter.Swap(s.set, s.handBack)
		next = s.home.running()
	}
	switch {
	case started && current == s.set && next == outer:
		goruntime.UseLabelSet(s.before)
	case started && current == s.set:
		goruntime.UseLabelSet(withSpan(s.before, next))
	case s.names(current.Checked(s.set)):
		goruntime.UseLabelSet(withSpan(current, next))
	}
	s.outer.Store(outer.running())
	s.before, s.handBack, s.home = nil, nil, nil
}

// running returns s, or else the nearest span around it that has not ended.
func (s *Span) running() *Span {
	for s != nil && s.ended.Load() {
		s = s.outer.Load()
	}
	return s
}

// names says whether set has the labels of s.
func (s *Span) names(set *goruntime.LabelSet) bool {
	return spanOf(set) == s || (s.id != "" && valueOf(set, model.SpanIDKey) == s.id)
}

func spanOf(set *goruntime.LabelSet) *Span {
	span, _ := set.Note().(*Span)
	return span
}

// withSpan returns the labels of set, with those of span for any other span's.
func withSpan(set *goruntime.LabelSet, span *Span) *goruntime.LabelSet {
	var ownRoom, spanRoom [usualLabels]Label
	own := selectLabels(ownRoom[:0], set, false)
	if span != nil {
		return new(goruntime.NotedLabelSet).Init(merge(nil, own, selectLabels(spanRoom[:0], span.set, true)), span)
	}
	if len(own) == 0 {
		return nil
	}
	return goruntime.NewLabelSet(own)
}

// selectLabels appends the labels of set that name a span, or all the others.
func selectLabels(dst []Label, set *goruntime.LabelSet, ofSpan bool) []Label {
	for _, l := range set.Pairs() {
		if isSpanKey(l.Key) == ofSpan {
			dst = append(dst, l)
		}
	}
	return dst
}

func isSpanKey[S string | []byte](key S) bool {
	switch string(key) {
	case SpanKey, model.SpanIDKey, model.SpanNameKey, model.TraceIDKey:
		return true
	}
	return false
}
