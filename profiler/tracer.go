package profiler

import (
	"context"
	"reflect"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/embedded"

	"github.com/selfperf/selfperf/internal/request/capture"
	"github.com/selfperf/selfperf/internal/request/labels"
	"github.com/selfperf/selfperf/internal/session"
)

// profileIDKey is the span attribute by which Grafana knows that a span has a profile.
const profileIDKey = attribute.Key("pyroscope.profile.id")

// TracerOption changes what [TracerProvider] does.
type TracerOption interface{ applyTracer(*tracerProvider) }

// TracerProvider wraps tp so that samples are linked to the span that was
// running. While a span records, the goroutine that started it and those that
// it starts have the tags trace_id, span_id and span_name, beside their own.
// Spans may end in any order, and on any goroutine.
//
// With [WithSlowThreshold] it captures the slow ones among the spans that have
// no parent in this process, or are of kind server or consumer, whether or not
// they are sampled.
//
// Keep tp to flush it and to shut it down. If tp is nil, it is the global provider.
// Until the program has set that, there is nothing to wrap, and it is returned as it is.
func TracerProvider(tp trace.TracerProvider, opts ...TracerOption) trace.TracerProvider {
	if tp == nil {
		tp = otel.GetTracerProvider()
	}
	if isUnsetGlobal(tp) {
		return tp
	}
	p := &tracerProvider{inner: tp}
	if wrapped, ok := tp.(*tracerProvider); ok {
		*p = *wrapped
	}
	for _, o := range opts {
		if o != nil {
			o.applyTracer(p)
		}
	}
	return p
}

// isUnsetGlobal says whether tp is the stand-in that passes its calls on to the first
// provider that is made global. If that were a wrapper of it, the two would deadlock.
func isUnsetGlobal(tp trace.TracerProvider) bool {
	t := reflect.TypeOf(tp)
	return t.Kind() == reflect.Pointer && t.Elem().PkgPath() == "go.opentelemetry.io/otel/internal/global" &&
		tp == otel.GetTracerProvider()
}

type tracerProvider struct {
	embedded.TracerProvider
	inner     trace.TracerProvider
	threshold time.Duration
}

func (p *tracerProvider) Tracer(name string, opts ...trace.TracerOption) trace.Tracer {
	return &tracer{inner: p.inner.Tracer(name, opts...), provider: p}
}

type tracer struct {
	embedded.Tracer
	inner    trace.Tracer
	provider *tracerProvider
}

func (t *tracer) Start(ctx context.Context, name string, opts ...trace.SpanStartOption) (context.Context, trace.Span) {
	ctx = orBackground(ctx)
	info := labels.SpanInfo{Name: name}
	parent := trace.SpanFromContext(ctx)
	if ours, ok := parent.(*span); ok {
		// The SDK and its processors expect a parent of their own type.
		ctx, info.Parent = trace.ContextWithSpan(ctx, ours.Span), ours.labels
	}
	ctx, inner := t.inner.Start(ctx, name, opts...)
	s := &span{Span: inner, provider: t.provider}
	own := inner.SpanContext()
	info.TraceID, info.SpanID, info.Linked = own.TraceID(), own.SpanID(), own.IsValid() && inner.IsRecording()

	if in := runningSession(); in != nil {
		info.Ledger = &in.Store().Spans
		ctx = s.startWatch(ctx, in, parent, &info, opts)
	}
	if info.Linked || s.watch != nil {
		ctx, s.labels = labels.StartSpan(ctx, &info)
	}
	if s.watch != nil {
		s.store.List(s.watch, true)
	}
	if info.Linked && s.labels != nil {
		s.profileID[0] = profileIDKey.String(s.labels.ID())
		inner.SetAttributes(s.profileID[:]...)
	}
	return trace.ContextWithSpan(ctx, s), s
}

// span is the SDK's span, with the labels that go when it ends.
type span struct {
	trace.Span
	provider *tracerProvider
	labels   *labels.Span   // nil if it set none
	watch    *capture.Watch // nil unless it began one
	store    *capture.Store // of the watch

	profileID [1]attribute.KeyValue // here to save an allocation
}

// startWatch begins to watch the span if it is a request, or tells the request
// that is already watched which trace it belongs to.
func (s *span) startWatch(ctx context.Context, in *session.Session, parent trace.Span, info *labels.SpanInfo, opts []trace.SpanStartOption) context.Context {
	threshold := thresholdOrDefault(s.provider.threshold)
	outer := watchedIn(ctx)
	if threshold <= 0 && !outer.served {
		return ctx
	}
	above := parent.SpanContext()
	root := !above.IsValid() || above.IsRemote() || above.TraceID() != info.TraceID
	request := &capture.Request{ID: outer.id, Name: info.Name, TraceID: info.TraceID, SpanID: info.SpanID}
	if outer.served && !root {
		return ctx
	}
	if outer.served && outer.watch.Join(threshold, request) {
		return ctx
	}
	config := trace.NewSpanStartConfig(opts...)
	served := config.SpanKind() == trace.SpanKindServer || config.SpanKind() == trace.SpanKindConsumer
	if threshold <= 0 || (!root && !served) {
		return ctx
	}
	if outer.id == "" {
		in.Store().Served()
	}
	s.watch, s.store = new(capture.Watch), in.Store()
	in.Watch(s.watch, threshold, request)
	info.Request = s.watch.Ticket()
	return withWatched(ctx, watched{watch: s.watch, served: served})
}

func (s *span) End(opts ...trace.SpanEndOption) {
	if s.watch != nil {
		s.store.End(s.watch)
	}
	if s.labels != nil {
		s.labels.End()
	}
	// The SDK records a panic if its End is the deferred call itself. Here that is
	// this method, so the panic is raised again beneath the SDK's.
	if r := recover(); r != nil {
		defer s.Span.End(opts...)
		panic(r)
	}
	s.Span.End(opts...)
}

func (s *span) SetName(name string) {
	s.watch.Rename(name, "")
	s.Span.SetName(name)
}

func (s *span) TracerProvider() trace.TracerProvider { return s.provider }
