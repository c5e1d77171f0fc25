package profiler

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/selfperf/selfperf/internal/request/capture"
	"github.com/selfperf/selfperf/internal/request/labels"
	"github.com/selfperf/selfperf/internal/request/tagframes"
)

// The tags of an HTTP request, as OpenTelemetry's conventions name them.
const (
	methodKey   = "http.request.method"
	routeKey    = "http.route"
	otherMethod = "_OTHER"
)

// MiddlewareOption changes what [Middleware] does.
type MiddlewareOption interface{ applyMiddleware(*middleware) }

type middlewareOption func(*middleware)

func (o middlewareOption) applyMiddleware(m *middleware) { o(m) }

// WithRoute says how to find a request's route, for routers other than
// [http.ServeMux]. The function must return one of a bounded set, such as
// "/users/{id}", or "" if it knows none. It is called before the wrapped handler.
func WithRoute(route func(*http.Request) string) MiddlewareOption {
	return middlewareOption(func(m *middleware) { m.route = route })
}

// WithServeMux takes routes from mux. It is needed when another wrapper stands
// between the middleware and the mux.
func WithServeMux(mux *http.ServeMux) MiddlewareOption {
	return middlewareOption(func(m *middleware) { m.mux = mux })
}

// WithRequestID says how to find the ID under which a slow request is kept. By
// default that is the header X-Request-Id.
func WithRequestID(id func(*http.Request) string) MiddlewareOption {
	return middlewareOption(func(m *middleware) { m.id = id })
}

// Middleware tags each request with http.request.method and http.route, and
// with [WithSlowThreshold] captures the slow ones.
//
// The route is the path of the pattern that matches, never the URL. It is known
// if the wrapped handler is an [http.ServeMux], if the middleware is itself
// mounted in one, or from [WithServeMux] or [WithRoute].
//
// The handler gets the server's own ResponseWriter, and its panics pass through.
// A nil handler is [http.DefaultServeMux], as it is to a server.
func Middleware(opts ...MiddlewareOption) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		if next == nil {
			next = http.DefaultServeMux
		}
		m := &middleware{next: next}
		m.mux, _ = next.(*http.ServeMux)
		for _, o := range opts {
			if o != nil {
				o.applyMiddleware(m)
			}
		}
		return m
	}
}

type middleware struct {
	next      http.Handler
	mux       *http.ServeMux
	route, id func(*http.Request) string
	threshold time.Duration
}

func (m *middleware) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	method, route := knownMethod(r.Method), m.routeOf(r)
	var room [3]labels.Label
	tags := append(room[:0], labels.Label{Key: methodKey, Value: method})
	if route != "" {
		tags = append(tags, labels.Label{Key: routeKey, Value: route})
	} else if s := runningSession(); s != nil && m.mux == nil {
		s.Store().Unrouted()
	}
	var served serving
	request, inner := capture.Request{ID: m.idOf(r), Name: method, Route: route}, r
	if ctx := r.Context(); m.isFirst(ctx) {
		*r = *r.WithContext(served.begin(ctx, m.threshold, &request, tags))
	} else {
		ctx, served = beginRequest(ctx, m.threshold, &request, tags)
		inner = r.WithContext(ctx)
	}
	defer func() {
		copyBack(r, inner)
		if route == "" {
			route = pathOf(inner.Pattern)
		}
		if route != "" {
			served.watch.Rename(method, route)
		}
		served.end()
	}()
	if tagframes.On() {
		tagframes.Serve(m.next, w, inner)
		return
	}
	m.next.ServeHTTP(w, inner)
}

// isFirst says whether the server itself has handed us a request. Then no other layer has it, so it
// has no span of its own yet, and need not be copied. One that has been through here before has labels.
func (m *middleware) isFirst(ctx context.Context) bool {
	server, _ := ctx.Value(http.ServerContextKey).(*http.Server)
	return server != nil && server.Handler == m && labels.Lacks(ctx)
}

// copyBack lets outer layers see what they would have seen without our copy of
// the request: the pattern, and the form whose files the server removes.
func copyBack(outer, inner *http.Request) {
	if outer.Pattern != inner.Pattern {
		outer.Pattern = inner.Pattern
	}
	if outer.MultipartForm != inner.MultipartForm {
		outer.MultipartForm = inner.MultipartForm
	}
}

func (m *middleware) idOf(r *http.Request) string {
	if m.id != nil {
		return m.id(r)
	}
	if ids := r.Header["X-Request-Id"]; len(ids) > 0 { // Get would check the key's case each time
		return ids[0]
	}
	return ""
}

func (m *middleware) routeOf(r *http.Request) string {
	switch {
	case m.route != nil:
		return m.route(r)
	case m.mux == nil:
		return pathOf(r.Pattern)
	case r.Method == http.MethodConnect:
		return "" // here the mux gives the path of a redirect in place of a pattern
	}
	_, pattern := m.mux.Handler(r)
	return pathOf(pattern)
}

// pathOf returns a pattern without its method and host.
func pathOf(pattern string) string {
	if i := strings.IndexByte(pattern, '/'); i >= 0 {
		return pattern[i:]
	}
	return ""
}

// knownMethod keeps the values of the tag few, whatever a client sends. It
// returns constants, since the request's own string is part of a longer one.
func knownMethod(method string) string {
	for _, known := range [...]string{
		http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete, http.MethodPatch,
		http.MethodHead, http.MethodOptions, http.MethodConnect, http.MethodTrace, "QUERY",
	} {
		if method == known {
			return known
		}
	}
	return otherMethod
}
