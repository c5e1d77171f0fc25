// Package labels puts tags on goroutines, as pprof labels, and takes them off.
//
// A goroutine's labels are one pointer to a set that never changes, and a new
// goroutine copies that pointer. So a tag can outlast what it stands for. The
// labels of a span or a request therefore carry a ticket, by which a [Ledger]
// tells the reader whether that was still running when a sample was taken.
package labels

import (
	"context"
	"runtime/pprof"
	"slices"
	"strings"

	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/platform/clock"
)

// Label is one tag.
type Label = goruntime.LabelPair

// Labeled is a context with labels. The functions that take one give it and the calling goroutine
// the labels of the context inside it, and more. So it can be part of a larger allocation.
type Labeled = goruntime.LabeledContext

// Keys of the labels that are for the profiler itself, and reach none of its
// profiles. The values hold tickets. The keys sort before those of a span, so a
// sample whose tags were cut short never has those without the ticket.
const (
	RequestKey = "selfperf.request"
	SpanKey    = "selfperf.span"
)

// usualLabels is how many labels are merged without an allocation.
const usualLabels = 12

// Saved is the labels that a goroutine had.
type Saved struct {
	set  *goruntime.LabelSet
	span *Span // the one that they name, if that is known

	// The ticket that ends when they are restored, if any.
	ledger *Ledger
	ticket Ticket
}

// Restore gives the calling goroutine its labels back, but for those of a span
// that has ended since.
func (s Saved) Restore() {
	if s.span != nil && s.span.ended.Load() {
		s.set = withSpan(s.set, s.span.running())
	}
	goruntime.UseLabelSet(s.set)
	if s.ticket != 0 {
		s.ledger.Close(s.ticket, clock.Monotonic())
	}
}

// Replace gives the calling goroutine the labels of ctx and then add, as
// pprof.Do does, and returns a context that has them too. It reorders add.
func Replace(ctx context.Context, add []Label) (context.Context, Saved) {
	c := &Labeled{Context: ctx}
	return c, push(c, add, false)
}

// push is [Replace] into c. With keep, the goroutine also keeps the labels that the context lacks.
func push(c *Labeled, add []Label, keep bool) Saved {
	saved := Saved{set: goruntime.CurrentLabelSet()}
	if !goruntime.LabelSetsKnown() {
		c.Context = pushByPprof(c.Context, add)
		return saved
	}
	fromContext := goruntime.ContextLabelSet(c.Context)
	own := saved.set.Checked(fromContext)
	if saved.span = spanOf(own); !keep {
		own = nil
	}
	if add = sortUnique(add); own != nil || fromContext != nil {
		var room [usualLabels]Label
		add = combine(room[:0], own, fromContext, add)
	}
	c.Set = goruntime.NewLabelSet(add)
	goruntime.UseLabelSet(c.Set)
	return saved
}

// pushByPprof serves a Go version whose labels have a shape that we do not know.
func pushByPprof(ctx context.Context, add []Label) context.Context {
	args := make([]string, 0, 2*len(add))
	for _, l := range add {
		args = append(args, l.Key, l.Value)
	}
	ctx = pprof.WithLabels(ctx, pprof.Labels(args...))
	pprof.SetGoroutineLabels(ctx)
	return ctx
}

// combine appends a goroutine's labels, a context's, and add to dst as one
// sorted list. Of equal keys, the last wins.
func combine(dst []Label, own, fromContext *goruntime.LabelSet, add []Label) []Label {
	if own == nil || own == fromContext {
		return merge(dst, fromContext.Pairs(), add)
	}
	var room [usualLabels]Label
	return merge(dst, merge(room[:0], own.Pairs(), fromContext.Pairs()), add)
}

// merge appends two sorted lists to dst as one. Of equal keys, b's wins.
func merge(dst, a, b []Label) []Label {
	for len(a) > 0 && len(b) > 0 {
		switch order := strings.Compare(a[0].Key, b[0].Key); {
		case order < 0:
			dst, a = append(dst, a[0]), a[1:]
		case order > 0:
			dst, b = append(dst, b[0]), b[1:]
		default:
			a = a[1:]
		}
	}
	return append(append(dst, a...), b...)
}

// sortUnique sorts list by key in place, and keeps the last of equal keys.
func sortUnique(list []Label) []Label {
	sorted := 1
	for sorted < len(list) && list[sorted-1].Key < list[sorted].Key {
		sorted++
	}
	if sorted >= len(list) {
		return list
	}
	slices.SortStableFunc(list, func(a, b Label) int { return strings.Compare(a.Key, b.Key) })
	kept := list[:1]
	for _, l := range list[1:] {
		if last := &kept[len(kept)-1]; last.Key == l.Key {
			*last = l
		} else {
			kept = append(kept, l)
		}
	}
	return kept
}

func valueOf(set *goruntime.LabelSet, key string) string {
	for _, l := range set.Pairs() {
		if l.Key == key {
			return l.Value
		}
	}
	return ""
}
