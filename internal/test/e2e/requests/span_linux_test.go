package requests

import (
	"sync"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/selfperf/selfperf/internal/test/e2e/load"
	"github.com/selfperf/selfperf/internal/test/testenv"
	"github.com/selfperf/selfperf/profiler"
)

// burn uses about ten sampling periods of CPU time, however busy the machine is.
// One goroutine burns at a time.
func burn() { load.For(part, load.Compute) }

//go:noinline
func childInItsSpan() { burn() }

//go:noinline
func childAfterItsSpan() { burn() }

//go:noinline
func parentAfterHandingOut() { burn() }

//go:noinline
func heirOfAnEndedSpan() { burn() }

//go:noinline
func afterAll() { burn() }

func TestSamplesBelongToTheirSpan(t *testing.T) {
	testenv.Measure(t, func(m *testenv.Measurement) { measureSpans(t, m) })
}

func measureSpans(t *testing.T, m *testenv.Measurement) {
	r := start(t, "cpu", "wall")
	tracer := profiler.TracerProvider(sdktrace.NewTracerProvider()).Tracer("")
	ctx, request := tracer.Start(t.Context(), "request")
	_, handed := tracer.Start(ctx, "handed")
	var wg sync.WaitGroup
	waiting := make(chan struct{})
	wg.Go(func() {
		<-waiting
		childInItsSpan()
		handed.End()
		childAfterItsSpan()
	})
	close(waiting)
	wg.Wait()
	parentAfterHandingOut()

	ended := make(chan struct{})
	wg.Go(func() {
		<-ended
		heirOfAnEndedSpan()
	})
	request.End()
	close(ended)
	wg.Wait()
	afterAll()

	for _, event := range []string{"cpu", "wall"} {
		all := r.exported(t, event)
		for function, span := range map[string]string{
			"requests.childInItsSpan": handed.SpanContext().SpanID().String(), "requests.childAfterItsSpan": request.SpanContext().SpanID().String(),
			"requests.parentAfterHandingOut": request.SpanContext().SpanID().String(), "requests.heirOfAnEndedSpan": "", "requests.afterAll": "",
		} {
			// A sample may lack its tags, but never has another's.
			in := all.With(function)
			right, none := in.WithTag("span_id", span), in.WithTag("span_id", "")
			if span == "" {
				none = nil
			}
			if len(right)+len(none) != len(in) {
				t.Errorf("%s: samples in %s have another span than %q: %v", event, function, span, in)
			} else if right.Duration() <= in.Duration()/2 {
				m.Errorf("%s: %v of %v in %s have the span %q: %v", event, right.Duration(), in.Duration(), function, span, in)
			}
		}
	}
}
