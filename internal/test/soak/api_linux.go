//go:build amd64 || arm64

package main

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/profiler"
)

// apiScenarios use the profiler itself as roughly as its documentation allows.
func apiScenarios() []scenario {
	return []scenario{
		{name: "cycles", selfStarting: true, prepare: func(c *child) ([]step, error) {
			return []step{func(seed uint64) error { return c.profile(func() error { return compute(seed) }) }, growStack}, nil
		}},
		{name: "methods", selfStarting: true, prepare: callAllMethods},
		{name: "requests", prepare: func(*child) ([]step, error) {
			serve := serveRequests()
			return []step{serve, serve, serve, collect}, nil
		}},
	}
}

// callAllMethods has one goroutine start and stop profilers, and others call every method
// of the latest, which may be nil, running, stopping or stopped.
func callAllMethods(c *child) ([]step, error) {
	var latest atomic.Pointer[profiler.Profiler]
	ctx := context.Background()
	cycle := func(seed uint64) error {
		p, err := profiler.Start(c.options()...)
		if err != nil {
			return err
		}
		latest.Store(p)
		_, second := profiler.Start(c.options()...)
		time.Sleep(time.Duration(seed%100) * time.Millisecond)
		err = together(3, func(int) error { return p.Stop(ctx) })
		return errors.Join(err, c.stop(p), want("a second Start fails", second != nil, true), want("running after Stop", p.Status().Running, false))
	}
	window := func(seed uint64) error {
		return onDemand(latest.Load().Profile(ctx, time.Duration(1+seed%20)*time.Millisecond, "cpu/freq=4999/,wall,goroutine"))
	}
	ask := func(seed uint64) error {
		p := latest.Load()
		_, _ = p.SlowRequest(strconv.FormatUint(seed%8, 10))
		if seed%16 == 0 {
			_, _ = profiler.Doctor(), profiler.AvailableEvents()
		}
		return errors.Join(onDemand(p.Snapshot(ctx)), want("Status is empty", p.Status().String() == "", false), want("too many captures", len(p.SlowRequests()) > 1000, false))
	}
	control := func(seed uint64) error {
		p := latest.Load()
		// Each of these may find the profiler stopped, or history empty.
		switch seed % 6 {
		case 0:
			_ = p.Pause()
		case 1:
			_ = p.SetEvents(c.events())
		case 2:
			_ = p.Flush(ctx)
		case 3:
			_, _ = p.DeclareIncident(ctx, "soak")
		case 4:
			if batch, err := p.History().Window(ctx, time.Now().Add(-time.Second), time.Time{}); err == nil {
				return onDemand(batch, nil)
			}
		}
		_ = p.Resume()
		time.Sleep(time.Duration(seed%20) * time.Millisecond)
		return nil
	}
	return []step{cycle, window, window, ask, ask, control, serveRequests()}, nil
}

// onDemand accepts a batch that can be encoded, or a refusal for a reason that holds here.
func onDemand(batch *exporter.Batch, err error) error {
	if err == nil {
		return encoder{}.Export(context.Background(), batch)
	}
	if errors.Is(err, profiler.ErrNotRunning) || errors.Is(err, profiler.ErrNoRecorder) || errors.Is(err, profiler.ErrPaused) {
		time.Sleep(time.Millisecond)
		return nil
	}
	return err
}

// serveRequests passes requests through the middleware and the tracer. Some are slow.
func serveRequests() step {
	const slow = 2 * time.Millisecond
	tracer := profiler.TracerProvider(sdktrace.NewTracerProvider(), profiler.WithSlowThreshold(slow)).Tracer("soak")
	handler := profiler.Middleware(profiler.WithSlowThreshold(slow))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, span := tracer.Start(r.Context(), "work")
		defer span.End()
		seed, _ := strconv.ParseUint(r.URL.RawQuery, 10, 64)
		if seed%16 == 0 {
			time.Sleep(slow)
		}
		if err := growStack(seed); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}))
	return func(seed uint64) error {
		request, response := httptest.NewRequest(http.MethodGet, "/?"+strconv.FormatUint(seed, 10), nil), httptest.NewRecorder()
		request.Header.Set("X-Request-Id", strconv.FormatUint(seed%8, 10))
		handler.ServeHTTP(response, request)
		return errors.Join(want("the response", response.Body.String(), ""), want("its status", response.Code, http.StatusOK))
	}
}
