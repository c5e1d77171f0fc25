package main

import (
	"context"
	"fmt"
	"runtime"
	"runtime/pprof"
	"time"

	otelpyroscope "github.com/grafana/otel-profiling-go"
	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/profiler"
)

// tags runs in this process, under a profiler, since a span then has more to do.
func (b *bench) tags() error {
	ctx := context.Background()
	p, err := profiler.Start(profiler.WithExporter(discard{}))
	if err != nil {
		return err
	}
	nothing := func(context.Context) {}
	do := func(ctx context.Context) (ours, peer func()) {
		return func() { profiler.Do(ctx, nothing, attribute.String("tenant", "acme")) },
			func() { pprof.Do(ctx, pprof.Labels("tenant", "acme"), nothing) }
	}
	b.head("call", "ns", "the peer's ns", "ratio")
	ours, peer := do(ctx)
	b.compare("`Do`, against `pprof.Do`", ours, peer)
	ours, peer = do(pprof.WithLabels(ctx, pprof.Labels("route", "/", "method", "GET")))
	b.compare("the same under two other tags", ours, peer)
	b.compare("a root span, against otel-profiling-go",
		span(profiler.TracerProvider(sdktrace.NewTracerProvider())), span(otelpyroscope.NewTracerProvider(sdktrace.NewTracerProvider())))
	request := func(threshold time.Duration) func() {
		return func() { profiler.DoRequest(ctx, profiler.Request{Name: "fast", SlowThreshold: threshold}, nothing) }
	}
	b.compare("a watched request that is fast, against one that is not watched", request(time.Second), request(0))
	b.compare("the same with a span",
		span(profiler.TracerProvider(sdktrace.NewTracerProvider(), profiler.WithSlowThreshold(time.Second))), span(profiler.TracerProvider(sdktrace.NewTracerProvider())))
	if err := p.SetEvents("cpu", "allocs"); err != nil {
		return err
	}
	tag := func(key string) func() { return func() { profiler.Do(ctx, nothing, attribute.String(key, "/users")) } }
	b.compare("`Do` with a tag that `allocs` carries, against another tag", tag("http.route"), tag("path"))
	return p.Stop(ctx)
}

func span(provider trace.TracerProvider) func() {
	tracer := provider.Tracer("bench")
	return func() {
		_, s := tracer.Start(context.Background(), "request")
		s.End()
	}
}

// compare alternates two calls, and counts the collection of their garbage.
func (b *bench) compare(what string, ours, peer func()) {
	const rounds = 40
	calls := max(1, int(b.length/time.Millisecond))
	cost := func(f func()) float64 {
		runtime.GC()
		began := clock.ProcessCPU()
		for range calls {
			f()
		}
		return float64(clock.ProcessCPU()-began) / float64(calls)
	}
	var our, their []float64
	for range rounds {
		our, their = append(our, cost(ours)), append(their, cost(peer))
	}
	b.line(what, fmt.Sprintf("%.0f", sum(our)/rounds), fmt.Sprintf("%.0f", sum(their)/rounds), ratio(our, their).text(2))
}

type discard struct{}

func (discard) Export(context.Context, *exporter.Batch) error { return nil }
func (discard) Shutdown(context.Context) error                { return nil }
