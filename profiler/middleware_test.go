package profiler_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"runtime"
	"runtime/pprof"
	"testing"
	"time"
	"weak"

	"github.com/selfperf/selfperf/profiler"
)

func TestMiddlewareTagsByPattern(t *testing.T) {
	var got tagMap
	note := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { got = goroutineTags() })
	mux := http.NewServeMux()
	mux.Handle("GET /users/{id}", note)
	mux.Handle("example.com/any/", note)
	mounted := http.NewServeMux()
	mounted.Handle("POST /in/{id}", profiler.Middleware()(note))
	hidden := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { mux.ServeHTTP(w, r.WithContext(r.Context())) })
	own := profiler.WithRoute(func(*http.Request) string { return "/own/:id" })

	for _, c := range []struct {
		name, method, url string
		handler           http.Handler
		want              [2]string
	}{
		{"around a mux", "GET", "/users/7?secret", profiler.Middleware()(mux), [2]string{"GET", "/users/{id}"}},
		{"a made-up method", "X1234", "/any/thing", profiler.Middleware()(mux), [2]string{"_OTHER", "/any/"}},
		{"inside a mux", "POST", "/in/7", mounted, [2]string{"POST", "/in/{id}"}},
		{"a hidden mux", "GET", "/users/7", profiler.Middleware()(hidden), [2]string{"GET", ""}},
		{"a named mux", "GET", "/users/7", profiler.Middleware(profiler.WithServeMux(mux))(hidden), [2]string{"GET", "/users/{id}"}},
		{"another router", "PUT", "/own/7", profiler.Middleware(own)(note), [2]string{"PUT", "/own/:id"}},
		{"no match", "GET", "/raw/7", profiler.Middleware(profiler.WithServeMux(mux))(note), [2]string{"GET", ""}},
		{"a redirect", "CONNECT", "/any", profiler.Middleware(profiler.WithServeMux(mux))(note), [2]string{"CONNECT", ""}},
	} {
		got = nil
		pprof.Do(t.Context(), pprof.Labels("server", "api"), func(context.Context) {
			c.handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(c.method, c.url, nil))
			wantTags(t, tagMap{"server": "api"})
		})
		if [2]string{got["http.request.method"], got["http.route"]} != c.want || got["server"] != "api" {
			t.Errorf("%s: got %v, want %q", c.name, got, c.want)
		}
	}
}

func TestMiddlewareHidesNothingFromOuterLayers(t *testing.T) {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	if err := form.WriteField("k", "v"); err != nil || form.Close() != nil {
		t.Fatal(err)
	}
	r, w := httptest.NewRequest("POST", "/upload/1", &body), httptest.NewRecorder()
	r.Header.Set("Content-Type", form.FormDataContentType())

	mux := http.NewServeMux()
	mux.HandleFunc("POST /upload/{id}", func(inner http.ResponseWriter, r *http.Request) {
		if inner != w || r.FormValue("k") != "v" || r.PathValue("id") != "1" {
			t.Errorf("the handler got %T and %v", inner, r)
		}
		panic(http.ErrAbortHandler)
	})
	defer func() {
		if got := recover(); got != any(http.ErrAbortHandler) || r.Pattern != "POST /upload/{id}" || r.MultipartForm == nil {
			t.Errorf("panic %v, pattern %q, form %v", got, r.Pattern, r.MultipartForm)
		}
		wantTags(t, nil)
	}()
	profiler.Middleware()(mux).ServeHTTP(w, r)
}

func TestMiddlewareAroundNilServesTheDefaultMux(t *testing.T) {
	defer func(mux *http.ServeMux) { http.DefaultServeMux = mux }(http.DefaultServeMux)
	http.DefaultServeMux = http.NewServeMux()
	var got tagMap
	http.HandleFunc("/in/{id}", func(http.ResponseWriter, *http.Request) { got = goroutineTags() })
	profiler.Middleware(nil)(nil).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("GET", "/in/7", nil))
	if got["http.route"] != "/in/{id}" {
		t.Errorf("got %v", got)
	}
}

// Only the server's own request is changed. One that a handler passes in again is shared with it.
func TestMiddlewareLeavesTheRequestsOfOtherLayersAlone(t *testing.T) {
	mux := http.NewServeMux()
	handler := profiler.Middleware()(mux)
	route := func(r *http.Request) string {
		value, _ := pprof.Label(r.Context(), "http.route")
		return value
	}
	mux.HandleFunc("/inner", func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, "[%s]", route(r)) })
	mux.HandleFunc("/outer", func(w http.ResponseWriter, r *http.Request) {
		r.URL.Path = "/inner"
		done := make(chan struct{})
		go func() {
			defer close(done)
			pprof.SetGoroutineLabels(context.Background()) // as a worker would be
			handler.ServeHTTP(w, r)
		}()
		<-done
		fmt.Fprintf(w, "[%s]", route(r))
	})
	wrapped := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handler.ServeHTTP(w, r)
		fmt.Fprintf(w, "[%s]", route(r))
	})

	for want, h := range map[string]http.Handler{"[/inner][/outer]": handler, "[/inner][/outer][]": wrapped} {
		for _, http2 := range []bool{false, true} {
			server := httptest.NewUnstartedServer(h)
			server.EnableHTTP2 = http2
			server.StartTLS()
			defer server.Close()
			for range 2 { // on one connection
				answer, err := server.Client().Get(server.URL + "/outer")
				if err != nil {
					t.Fatal(err)
				}
				got, err := io.ReadAll(answer.Body)
				if err = errors.Join(err, answer.Body.Close()); err != nil || string(got) != want {
					t.Errorf("%s: got %s and %v, want %s", answer.Proto, got, err, want)
				}
			}
		}
	}
}

func watchAll(t *testing.T, threshold time.Duration) *profiler.Profiler {
	p, _, err := startWith(t, nil, profiler.WithEvents("cpu", "allocs"), profiler.WithSlowThreshold(threshold))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestAGoroutineThatOutlivesItsRequestKeepsNoContext(t *testing.T) {
	p := watchAll(t, time.Hour)
	type key struct{}
	value := new([1024]byte)
	kept := weak.Make(value)
	handler := profiler.Middleware()(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		go func() { <-t.Context().Done() }()
	}))
	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(context.WithValue(t.Context(), key{}, value), "GET", "/", nil))
	if err := p.Stop(t.Context()); err != nil {
		t.Fatal(err)
	}
	if runtime.GC(); kept.Value() != nil {
		t.Error("a value of the request's context is still alive")
	}
}

func TestAWatchedRequestTakesTwoAllocations(t *testing.T) {
	watchAll(t, time.Hour)
	server := &http.Server{Handler: profiler.Middleware(profiler.WithRoute(func(*http.Request) string { return "/" }))(
		http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))}
	first := httptest.NewRequestWithContext(context.WithValue(t.Context(), http.ServerContextKey, server), "GET", "/", nil)
	r := new(http.Request)
	if n := testing.AllocsPerRun(10_000, func() { *r = *first; server.Handler.ServeHTTP(nil, r) }); n != 2 {
		t.Errorf("got %v", n)
	}
}

func TestTheOutermostRouteNamesACapture(t *testing.T) {
	p := watchAll(t, time.Nanosecond)
	mux := http.NewServeMux()
	handler := profiler.Middleware()(mux)
	mux.HandleFunc("/items/{id}", func(http.ResponseWriter, *http.Request) { time.Sleep(time.Millisecond) })
	mux.HandleFunc("/batch", func(w http.ResponseWriter, r *http.Request) {
		handler.ServeHTTP(w, httptest.NewRequestWithContext(r.Context(), "GET", "/items/7", nil))
	})
	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("POST", "/batch", nil))
	if routes := p.SlowRoutes(); len(routes) != 1 || routes[0].Name != "POST /batch" {
		t.Errorf("got %+v", routes)
	}
}
