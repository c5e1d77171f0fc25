package profiler

import (
	"strings"
	"time"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/request/capture"
)

// SlowOption is an option of both [Middleware] and [TracerProvider].
type SlowOption interface {
	MiddlewareOption
	TracerOption
}

type slowThreshold time.Duration

func (d slowThreshold) applyMiddleware(m *middleware) { m.threshold = time.Duration(d) }
func (d slowThreshold) applyTracer(p *tracerProvider) { p.threshold = time.Duration(d) }

// WithSlowThreshold keeps the profiles of each request that takes longer than
// d while a profiler runs: see [Profiler.SlowRequests]. Zero or less keeps none.
func WithSlowThreshold(d time.Duration) SlowOption { return slowThreshold(d) }

// SlowRequest is the capture of one request that exceeded its threshold.
type SlowRequest struct {
	// ID is the request's own ID if it has one, or else that of its span, or
	// else a number that is unique in this process.
	ID string
	// TraceID and SpanID are in hexadecimal, or empty if it had no span.
	TraceID, SpanID string
	// Name is its method and route, the name of its span, or [Request.Name].
	Name string
	// Start and Duration say when it ran.
	Start    time.Time
	Duration time.Duration
	// Batch has the events "cpu" and "wall" of the request's goroutines.
	Batch *exporter.Batch
}

// SlowRequests returns the latest captures, newest first. They can still be
// read after [Profiler.Stop]. If a slow request has only just ended, the call
// waits some tens of milliseconds for its last samples.
func (p *Profiler) SlowRequests() []SlowRequest {
	if !p.started() {
		return nil
	}
	var list []SlowRequest
	for _, c := range p.session.SlowRequests() {
		batch := &model.Batch{Resource: p.session.Resource(), Profiles: c.Profiles}
		list = append(list, SlowRequest{
			ID: c.ID, TraceID: c.TraceID, SpanID: c.SpanID, Name: c.Name, Start: c.Start, Duration: c.Duration,
			Batch: (*exporter.Batch)(model.Seal(batch)),
		})
	}
	return list
}

// SlowRequest returns the newest capture with the given request, trace or span ID.
func (p *Profiler) SlowRequest(id string) (SlowRequest, bool) {
	for _, r := range p.SlowRequests() {
		if id != "" && (id == r.ID || strings.EqualFold(id, r.TraceID) || strings.EqualFold(id, r.SpanID)) {
			return r, true
		}
	}
	return SlowRequest{}, false
}

// runningStore returns the store of the running profiler, or nil. A disabled one has
// none, since a watched request would start it sampling.
func runningStore() *capture.Store {
	if p := running.Load(); p != nil && !p.disabled {
		return p.session.Store()
	}
	return nil
}
