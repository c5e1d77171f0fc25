package web

import (
	"context"
	"net/http"
)

// WithControl adds routes that change the profiler. They take only POST, refuse a browser's
// requests from other origins, and answer with the new [profiler.Status]:
//
//	/flush   [profiler.Profiler.Flush]
//	/pause   [profiler.Profiler.Pause]
//	/resume  [profiler.Profiler.Resume]
//	/events  [profiler.Profiler.SetEvents], with the list in the parameter event
func WithControl() Option { return option(func(h *handler) { h.mayControl = true }) }

// controlled is what those routes need of a profiler.
type controlled interface {
	Flush(context.Context) error
	Pause() error
	Resume() error
	SetEvents(...string) error
}

func isControl(route string) bool {
	return route == "flush" || route == "pause" || route == "resume" || route == "events"
}

func (h *handler) serveControl(w http.ResponseWriter, r *http.Request, route string) error {
	p, running := h.source.(controlled)
	switch {
	case !h.mayControl:
		return refuse(http.StatusForbidden, "the route %q changes the profiler, and is off; turn it on with web.WithControl or SELFPERF_CONTROL=true", route)
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", http.MethodPost)
		return refuse(http.StatusMethodNotAllowed, "method %s is not allowed; use POST", r.Method)
	case new(http.CrossOriginProtection).Check(r) != nil:
		return refuse(http.StatusForbidden, "a page of another origin may not change the profiler")
	case !running:
		return refuse(http.StatusServiceUnavailable, "there is no profiler to change")
	}
	var err error
	switch route {
	case "flush":
		err = p.Flush(r.Context())
	case "pause":
		err = p.Pause()
	case "resume":
		err = p.Resume()
	default:
		r.Body = http.MaxBytesReader(w, r.Body, maxQueryBytes)
		if err = r.ParseForm(); err == nil {
			err = p.SetEvents(r.Form["event"]...)
		}
		if err != nil {
			return badParam("event: %v", err)
		}
	}
	if err != nil {
		return refuse(http.StatusServiceUnavailable, "%v", err)
	}
	return writeJSON(w, h.source.Status())
}
