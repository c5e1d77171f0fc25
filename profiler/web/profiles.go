package web

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/internal/model"
)

const htmlType = "text/html; charset=utf-8"

// defaultWriteTimeout frees the place of a capture whose client does not read,
// on a server that has no WriteTimeout.
const defaultWriteTimeout = time.Minute

func (h *handler) serveProfile(w http.ResponseWriter, r *http.Request) error {
	p, err := parseParams(r, "seconds", "event", "freq", "format", "debug", "gc") // scripts for net/http/pprof send those two
	if err != nil {
		return err
	}
	d, err := p.duration(h.maxDuration)
	if err != nil {
		return err
	}
	events, err := p.events()
	if err != nil {
		return err
	}
	return h.capture(w, r, d, func() error {
		batch, err := h.source.Profile(r.Context(), d, events)
		if err != nil {
			return refuse(http.StatusServiceUnavailable, "%v", err)
		}
		return writeBatch(w, batch, p.format(), "")
	})
}

func (h *handler) serveSnapshot(w http.ResponseWriter, r *http.Request) error {
	p, err := parseParams(r, "event", "format")
	if err != nil {
		return err
	}
	return h.capture(w, r, 0, func() error {
		batch, err := h.source.Snapshot(r.Context())
		if err != nil {
			return refuse(http.StatusServiceUnavailable, "%v", err)
		}
		return writeBatch(w, batch, p.format(), p.Get("event"))
	})
}

// capture runs work that records for d and writes the result, if there is room.
// The writing counts too, since it holds the profile in memory.
func (h *handler) capture(w http.ResponseWriter, r *http.Request, d time.Duration, work func() error) error {
	return within(h.captures, w, r, d, work)
}

func within(places chan struct{}, w http.ResponseWriter, r *http.Request, d time.Duration, work func() error) error {
	select {
	case places <- struct{}{}:
		defer func() { <-places }()
	default:
		w.Header().Set("Retry-After", "5")
		return refuse(http.StatusTooManyRequests, "too many captures are running (the limit is %d); try again when one ends", cap(places))
	}
	timeout := defaultWriteTimeout
	if server, ok := r.Context().Value(http.ServerContextKey).(*http.Server); ok && server.WriteTimeout > 0 {
		timeout = server.WriteTimeout
	}
	// If a wrapper hides the connection, the server's own deadline stays.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(d + timeout))
	return work()
}

// slowRequestView is a profiler.SlowRequest without its batch.
type slowRequestView struct {
	ID, TraceID, SpanID, Name string
	Start                     time.Time
	Duration                  time.Duration
}

func (h *handler) serveSlow(w http.ResponseWriter, r *http.Request) error {
	p, err := parseParams(r, "id", "event", "format")
	if err != nil {
		return err
	}
	if len(p.Values) == 0 {
		list := []slowRequestView{}
		for _, s := range h.source.SlowRequests() {
			list = append(list, slowRequestView{s.ID, s.TraceID, s.SpanID, s.Name, s.Start, s.Duration})
		}
		return writeJSON(w, list)
	}
	id := p.Get("id")
	if id == "" {
		return badParam("id is missing: give the ID of a request or trace, or no parameters for the list")
	}
	slow, ok := h.source.SlowRequest(id)
	if !ok {
		return refuse(http.StatusNotFound, "no slow request has the ID %q: it was fast, or newer ones have replaced it", id)
	}
	return writeBatch(w, slow.Batch, p.format(), cmp.Or(p.Get("event"), "wall"))
}

// writeBatch answers with a batch. A pprof file holds the named event, or the
// first, and the other formats hold all.
func writeBatch(w http.ResponseWriter, batch *exporter.Batch, format, event string) error {
	switch format {
	case formatHTML:
		w.Header().Set("Content-Type", htmlType)
		return WriteHTML(w, batch)
	case formatPage:
		return writeJSON(w, newBatchView(model.Open((*model.Sealed)(batch))))
	}
	events := batch.Events()
	at := slices.IndexFunc(events, func(name string) bool { return event == "" || strings.EqualFold(name, event) })
	if at < 0 {
		return refuse(http.StatusNotFound, "there is no profile of event %q (recorded: %s)", event, cmp.Or(strings.Join(events, ", "), "none"))
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", `attachment; filename="profile.pb.gz"`)
	return batch.WritePprof(w, events[at])
}

func writeJSON(w http.ResponseWriter, value any) error {
	w.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(w).Encode(value)
}
