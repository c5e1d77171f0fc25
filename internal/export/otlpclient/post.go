package otlpclient

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/selfperf/selfperf/internal/export/otlpenv"
)

// MaxAnswer bounds what is read of an answer, in bytes.
const MaxAnswer = 64 << 10

const maxRedirects = 5

// Poster posts to one address, for either protocol.
type Poster struct {
	Header http.Header // of each request
	client http.Client
	own    *http.Transport // nil if the client is the program's
	url    string
}

// NewPoster uses the program's client, or else a transport of its own, which adapt completes.
func NewPoster(s otlpenv.Settings, to *url.URL, adapt func(*http.Transport)) *Poster {
	address := *to
	address.User = nil // it is among the headers
	p := &Poster{url: address.String(), Header: http.Header{"User-Agent": {UserAgent()}}}
	for key, value := range Headers(s) {
		p.Header.Set(key, value)
	}
	if s.Client != nil {
		p.client = *s.Client
	} else {
		// Not http.DefaultTransport, which the program may have changed or traced.
		p.own = &http.Transport{
			Proxy:                  http.ProxyFromEnvironment,
			TLSClientConfig:        s.TLS.Clone(),
			TLSHandshakeTimeout:    s.Timeout,
			IdleConnTimeout:        90 * time.Second,
			MaxResponseHeaderBytes: MaxAnswer,
			Protocols:              new(http.Protocols),
		}
		if s.TLS != nil {
			p.own.TLSClientConfig.NextProtos = nil
		}
		adapt(p.own)
		p.client.Transport = p.own
	}
	if p.client.CheckRedirect == nil {
		p.client.CheckRedirect = checkRedirect
	}
	return p
}

// checkRedirect follows no redirect that would take the headers to another
// server, or drop the body and pass for a success.
func checkRedirect(next *http.Request, via []*http.Request) error {
	first := via[0].URL
	if next.Method != http.MethodPost || next.URL.Host != first.Host || next.URL.Scheme != first.Scheme || len(via) > maxRedirects {
		return http.ErrUseLastResponse
	}
	return nil
}

// Post returns the response, and as much of its body as came. more is headers for this request alone.
func (p *Poster) Post(ctx context.Context, body []byte, more http.Header) (*http.Response, []byte, *Failure) {
	var reused atomic.Bool
	ctx = traced{ctx, &httptrace.ClientTrace{GotConn: func(c httptrace.GotConnInfo) { reused.Store(c.Reused) }}}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, p.url, bytes.NewReader(body))
	if err != nil {
		return nil, nil, &Failure{Kind: Permanent, Summary: "cannot make a request", Detail: withoutURL(err)}
	}
	req.Header = p.Header.Clone()
	maps.Copy(req.Header, more)
	if host := p.Header.Get("Host"); host != "" {
		req.Host = host
	}
	resp, err := p.client.Do(req)
	if err != nil {
		// An old connection may just have been closed by the other side.
		kind := Unreachable
		if reused.Load() {
			kind = Unanswered
		}
		return nil, nil, &Failure{Kind: kind, Summary: "no answer from the backend", Detail: withoutURL(err)}
	}
	defer resp.Body.Close()
	// The status decides, so a body that breaks off is only a shorter one.
	answer, _ := io.ReadAll(io.LimitReader(resp.Body, MaxAnswer))
	return resp, answer, nil
}

// traced is what [httptrace.WithClientTrace] returns, without the calls by reflection that
// would come with that.
type traced struct {
	context.Context
	trace *httptrace.ClientTrace
}

func (c traced) Value(key any) any {
	if t := reflect.TypeOf(key); t != nil && t.PkgPath() == "net/http/httptrace" {
		return c.trace
	}
	return c.Context.Value(key)
}

// Close ends the connections, unless they are the program's.
func (p *Poster) Close() error {
	if p.own != nil {
		p.own.CloseIdleConnections()
	}
	return nil
}

// Compress returns b in gzip's format.
func Compress(b []byte) []byte {
	// The level is valid, and a bytes.Buffer takes every write.
	var out bytes.Buffer
	zw, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	_, _ = zw.Write(b)
	_ = zw.Close()
	return out.Bytes()
}

func withoutURL(err error) string {
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	return err.Error()
}
