package profiler

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/selfperf/selfperf/internal/request/capture"
	"github.com/selfperf/selfperf/internal/request/labels"
	"github.com/selfperf/selfperf/internal/request/tagframes"
)

// Request describes one unit of work for [DoRequest].
type Request struct {
	// Name says what kind of request it is, such as "resize-image". It names a
	// capture, and is not a tag.
	Name string
	// ID is what [Profiler.SlowRequest] finds it by. It is not a tag of the
	// continuous profiles, so it may be unique.
	ID string
	// SlowThreshold is how long it may take without being captured. With zero it is the
	// profiler's, if that has one: see [WithSlowThreshold]. With less it is not watched.
	SlowThreshold time.Duration
	// Tags are put on its goroutines, as by [Do].
	Tags []attribute.KeyValue
}

// DoRequest calls f as one request. It is what [Middleware] does, for work that
// comes another way, such as from a queue. Unlike with [Do], the goroutine also
// keeps those of its labels that ctx lacks.
//
// Inside a request or a server span that is watched already, it makes no second capture:
// the lower threshold counts, and the first ID and name.
func DoRequest(ctx context.Context, r Request, f func(context.Context)) {
	var room [8]labels.Label
	ctx, served := beginRequest(orBackground(ctx), r.SlowThreshold, &capture.Request{ID: r.ID, Name: r.Name}, appendTags(room[:0], r.Tags))
	defer served.end()
	if tagframes.On() {
		tagframes.Call(ctx, f)
		return
	}
	f(ctx)
}

// watchKey finds a [watched] in a context.
type watchKey struct{}

// watched is the request that a context belongs to.
type watched struct {
	watch *capture.Watch
	// served is false for a root span of any other kind than server or consumer,
	// which may be as long as the program, with many requests inside.
	served bool
	// id is that of a request which is not watched, for a span inside that will be.
	id string
}

// watchedContext is one context for both a request and its labels.
type watchedContext struct {
	labels.Labeled
	watched
}

func withWatched(ctx context.Context, w watched) *watchedContext {
	return &watchedContext{labels.Labeled{Context: ctx}, w}
}

func (c *watchedContext) Value(key any) any {
	if key == (watchKey{}) {
		return &c.watched
	}
	return c.Labeled.Value(key)
}

// watchedIn returns the request of a context, or the zero value.
func watchedIn(ctx context.Context) watched {
	if w, ok := ctx.Value(watchKey{}).(*watched); ok {
		return *w
	}
	return watched{}
}

// serving is a request that runs on the calling goroutine.
type serving struct {
	saved labels.Saved
	watch *capture.Watch // nil if the request is not watched
	store *capture.Store // nil unless the watch is its own, and not that of an outer layer
}

// beginRequest joins the request that ctx belongs to, or else begins one.
func beginRequest(ctx context.Context, threshold time.Duration, r *capture.Request, tags []labels.Label) (context.Context, serving) {
	var s serving
	if requests := runningLedger(); requests != nil {
		if span := trace.SpanContextFromContext(ctx); span.IsValid() {
			r.TraceID, r.SpanID = span.TraceID(), span.SpanID()
		}
		if outer := watchedIn(ctx); outer.served && outer.watch.Join(thresholdOrDefault(threshold), r) {
			c := &labels.Labeled{Context: ctx}
			s.watch, s.saved = outer.watch, requests.Request(c, nil, 0, tags)
			return c, s
		}
	}
	ctx = s.begin(ctx, threshold, r, tags)
	return ctx, s
}

// begin starts a request that no outer layer watches.
func (s *serving) begin(ctx context.Context, threshold time.Duration, r *capture.Request, tags []labels.Label) context.Context {
	var requests *labels.Ledger
	if session := runningSession(); session != nil {
		store := session.Store()
		store.Served()
		if threshold, requests = thresholdOrDefault(threshold), &store.Requests; threshold > 0 {
			// New memory is not in the cache, and each allocation waits for its own. The context stays
			// apart, since goroutines that outlive the request keep its labels.
			both := new(struct {
				watch capture.Watch
				room  labels.Room
			})
			s.watch, s.store = &both.watch, store
			c := withWatched(ctx, watched{watch: s.watch, served: true})
			session.Watch(s.watch, threshold, r)
			s.saved = requests.Request(&c.Labeled, &both.room, s.watch.Ticket(), tags)
			store.List(s.watch, false)
			return c
		}
		if r.ID != "" {
			c := withWatched(ctx, watched{id: r.ID})
			s.saved = requests.Request(&c.Labeled, nil, 0, tags)
			return c
		}
	}
	c := &labels.Labeled{Context: ctx}
	s.saved = requests.Request(c, nil, 0, tags)
	return c
}

// runningLedger returns the ledger of requests, or nil.
func runningLedger() *labels.Ledger {
	if s := runningSession(); s != nil {
		return &s.Store().Requests
	}
	return nil
}

func (s *serving) end() {
	if s.store != nil {
		s.store.End(s.watch)
	}
	s.saved.Restore()
}
