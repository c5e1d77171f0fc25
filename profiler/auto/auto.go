// Package auto starts a profiler from the environment when it is imported:
//
//	import _ "github.com/selfperf/selfperf/profiler/auto"
//
// It takes every variable that [profiler.Start] does, and two more:
//
//	SELFPERF_LISTEN   serve [web.Handler] under /debug/profiler/ and /debug/pprof/ at this
//	                  address; a port alone means loopback
//	SELFPERF_CONTROL  true adds the routes of [web.WithControl]
//
// Nothing that goes wrong stops the program. One that ends without calling [Stop] loses the
// profiles of its last interval.
package auto

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/platform/env"
	"github.com/selfperf/selfperf/internal/platform/listen"
	"github.com/selfperf/selfperf/internal/session"
	"github.com/selfperf/selfperf/profiler"
	"github.com/selfperf/selfperf/profiler/web"
)

var (
	started *profiler.Profiler
	server  *listen.Server
)

func init() {
	var err error
	if started, err = profiler.Start(); err != nil {
		slog.Error("selfperf: going on without a profiler", "error", err)
	}
	address := env.Get("SELFPERF_LISTEN")
	if on, err := env.Bool(address); address == "" || err == nil && !on && address != "0" {
		return
	}
	if server, err = listen.Serve(address, routes()); err != nil {
		fault("SELFPERF_LISTEN", err)
		return
	}
	slog.Info("selfperf: serving profiles", "url", fmt.Sprintf("http://%s/debug/profiler/", server.Address))
}

func routes() http.Handler {
	var control web.Option
	if value := env.Get("SELFPERF_CONTROL"); value != "" {
		if on, err := env.Bool(value); err != nil {
			fault("SELFPERF_CONTROL", err)
		} else if on {
			control = web.WithControl()
		}
	}
	mux, handler := http.NewServeMux(), web.Handler(started, control)
	mux.Handle("/debug/profiler/", handler)
	mux.Handle("/debug/pprof/", handler)
	mux.Handle("/{$}", http.RedirectHandler("/debug/profiler/", http.StatusFound))
	return mux
}

func fault(variable string, err error) {
	gap := engine.Gap{What: fmt.Sprintf("the setting %s=%.100q", variable, env.Get(variable)), Why: err.Error()}
	if s := session.Running(); s != nil {
		s.Fault(gap)
	} else {
		slog.Error("selfperf: going on without "+gap.What, "error", err)
	}
}

// Profiler returns the profiler that the import has started. It is nil, which is safe to use,
// if that has failed under SELFPERF_STRICT.
func Profiler() *profiler.Profiler { return started }

// Stop closes the listener, and stops the profiler as [profiler.Profiler.Stop] does.
func Stop(ctx context.Context) error {
	if server != nil {
		_ = server.Close() // an error would be about a listener that is closed already
	}
	return started.Stop(ctx)
}
