package otlpclient

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/selfperf/selfperf/internal/export/otlpenv"
)

func TestAnOldConnectionThatBreaksIsNoUnreachableBackend(t *testing.T) {
	var broken atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		if broken.Load() {
			panic(http.ErrAbortHandler)
		}
	}))
	defer server.Close()
	to, _ := url.Parse(server.URL)
	p := NewPoster(otlpenv.Settings{}, to, func(t *http.Transport) { t.Protocols.SetHTTP1(true) })
	defer p.Close()
	post := func() *Failure {
		_, _, failure := p.Post(t.Context(), []byte("request"), nil) //nolint:bodyclose // Post does
		return failure
	}
	if failure := post(); failure != nil {
		t.Fatal(failure)
	}
	broken.Store(true)
	for _, want := range []Kind{Unanswered, Unreachable} {
		if failure := post(); failure == nil || failure.Kind != want {
			t.Errorf("got %+v, want kind %d", failure, want)
		}
	}
}
