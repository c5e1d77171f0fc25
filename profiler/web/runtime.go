package web

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"runtime"
	"runtime/pprof"
	"runtime/trace"
	"strconv"
	"time"

	"github.com/google/pprof/profile"
)

// The routes here answer as those of net/http/pprof do. Importing that package would put its
// routes on the program's default mux.

// serveRuntime serves one of runtime/pprof's profiles: as it is now, or with seconds its change.
func (h *handler) serveRuntime(w http.ResponseWriter, r *http.Request, source *pprof.Profile) error {
	p, err := parseParams(r, "debug", "gc", "seconds")
	if err != nil {
		return err
	}
	debug, err := p.number("debug")
	if err != nil {
		return err
	}
	gc, err := p.number("gc")
	if err != nil {
		return err
	}
	var d time.Duration
	if p.Get("seconds") != "" {
		if d, err = p.duration(h.maxDuration); err != nil {
			return err
		}
		if debug > 0 {
			return badParam("seconds and debug exclude each other")
		}
	}
	read := func() (*profile.Profile, error) {
		if gc > 0 {
			runtime.GC()
		}
		return readRuntime(source)
	}
	return within(h.scrapes, w, r, d, func() error {
		if debug > 0 {
			if gc > 0 {
				runtime.GC()
			}
			w.Header().Set("Content-Type", "text/plain; charset=utf-8")
			return writeText(w, source, debug)
		}
		result, err := read()
		if err == nil && d > 0 {
			result, err = changeSince(r.Context(), result, d, read)
		}
		if err != nil {
			return refuse(http.StatusServiceUnavailable, "%v", err)
		}
		attach(w, source.Name())
		return result.Write(w)
	})
}

func (p params) number(name string) (int, error) {
	if p.Get(name) == "" {
		return 0, nil
	}
	n, err := strconv.ParseUint(p.Get(name), 10, 8)
	if err != nil {
		return 0, badParam("%s=%q: want 0, 1 or 2", name, p.Get(name))
	}
	return int(n), nil
}

func attach(w http.ResponseWriter, name string) {
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", fmt.Sprintf("attachment; filename=%q", name))
}

func readRuntime(source *pprof.Profile) (*profile.Profile, error) {
	var file bytes.Buffer
	if err := source.WriteTo(&file, 0); err != nil {
		return nil, err
	}
	p, err := profile.Parse(&file)
	if err == nil {
		readTagFrames(p)
	}
	return p, err
}

func changeSince(ctx context.Context, before *profile.Profile, d time.Duration, read func() (*profile.Profile, error)) (*profile.Profile, error) {
	if err := sleep(ctx, d); err != nil {
		return nil, err
	}
	after, err := read()
	if err != nil {
		return nil, err
	}
	before.Scale(-1)
	change, err := profile.Merge([]*profile.Profile{before, after})
	if err == nil {
		change.TimeNanos, change.DurationNanos = after.TimeNanos, after.TimeNanos-before.TimeNanos
	}
	return change, err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// serveTrace serves the runtime's execution trace, of one second by default.
func (h *handler) serveTrace(w http.ResponseWriter, r *http.Request) error {
	p, err := parseParams(r, "seconds", "debug", "gc")
	d := min(time.Second, h.maxDuration)
	if err == nil && p.Get("seconds") != "" {
		d, err = p.duration(h.maxDuration)
	}
	if err != nil {
		return err
	}
	return h.capture(w, r, d, func() error {
		attach(w, "trace")
		if err := trace.Start(w); err != nil {
			w.Header().Del("Content-Disposition")
			return refuse(http.StatusServiceUnavailable, "cannot trace: %v", err)
		}
		defer trace.Stop()
		return sleep(r.Context(), d)
	})
}
