package otlpclient

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/selfperf/selfperf/internal/export/otlpenc"
	"github.com/selfperf/selfperf/internal/export/otlpenv"
)

const (
	protobufType = "application/x-protobuf"
	maxAnswer    = 64 << 10
	maxRedirects = 5
)

// httpTransport speaks HTTP/1.1. With one request at a time HTTP/2 gains
// nothing, and its connections outlive a cancelled request.
type httpTransport struct {
	client *http.Client
	url    string
	header http.Header
	gzip   bool
}

func newHTTP(s otlpenv.Settings) *httpTransport {
	address := *s.URL
	address.User = nil // it is among the headers
	t := &httpTransport{url: address.String(), header: http.Header{}, gzip: s.Compression == otlpenv.Gzip}
	t.header.Set("User-Agent", UserAgent())
	for key, value := range Headers(s) {
		t.header.Set(key, value)
	}
	t.header.Set("Content-Type", protobufType)
	if t.gzip {
		t.header.Set("Content-Encoding", "gzip")
	}
	// Not http.DefaultTransport, which the program may have changed or traced.
	transport := &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		TLSClientConfig:        s.TLS.Clone(),
		TLSHandshakeTimeout:    s.Timeout,
		IdleConnTimeout:        90 * time.Second,
		MaxResponseHeaderBytes: maxAnswer,
		Protocols:              new(http.Protocols),
	}
	transport.Protocols.SetHTTP1(true)
	if s.TLS != nil {
		transport.TLSClientConfig.NextProtos = nil
	}
	t.client = &http.Client{Transport: transport, CheckRedirect: checkRedirect}
	return t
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

func (t *httpTransport) Send(ctx context.Context, body []byte) ([]byte, *Failure) {
	if t.gzip {
		body = compress(body)
	}
	var reused atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(c httptrace.GotConnInfo) { reused.Store(c.Reused) },
	})
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, t.url, bytes.NewReader(body))
	if err != nil {
		return nil, &Failure{Kind: Permanent, Summary: "cannot make a request", Detail: withoutURL(err)}
	}
	req.Header = t.header.Clone()
	if host := t.header.Get("Host"); host != "" {
		req.Host = host
	}
	resp, err := t.client.Do(req)
	if err != nil {
		// An old connection may just have been closed by the other side.
		kind := Unreachable
		if reused.Load() {
			kind = Busy
		}
		return nil, &Failure{Kind: kind, Summary: "no answer from the backend", Detail: withoutURL(err)}
	}
	defer resp.Body.Close()
	// The status decides, so a body that breaks off is only a shorter one.
	answer, _ := io.ReadAll(io.LimitReader(resp.Body, maxAnswer))
	return judge(resp, answer)
}

func (t *httpTransport) Close() error {
	t.client.CloseIdleConnections()
	return nil
}

func compress(b []byte) []byte {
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

func judge(resp *http.Response, answer []byte) ([]byte, *Failure) {
	isProtobuf := strings.HasPrefix(strings.ToLower(resp.Header.Get("Content-Type")), protobufType)
	code := resp.StatusCode
	if code/100 == 2 {
		if !isProtobuf {
			answer = nil
		}
		return answer, nil
	}
	f := &Failure{Summary: fmt.Sprintf("the backend answered %d %s", code, http.StatusText(code)), Detail: string(answer)}
	if isProtobuf {
		f.Detail = otlpenc.ParseStatus(answer)
	}
	switch code {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		f.Kind, f.After = Busy, retryAfter(resp.Header.Get("Retry-After"))
	case http.StatusRequestEntityTooLarge:
		f.Kind = TooLarge
	case http.StatusBadRequest:
		// This is how servers built on http.MaxBytesReader say it.
		if strings.Contains(f.Detail, "request body too large") {
			f.Kind = TooLarge
		}
	case http.StatusNotFound:
		f.Summary += " (a Collector needs a profiles pipeline, and --feature-gates=service.profilesSupport)"
	}
	return nil, f
}

// retryAfter reads a number of seconds or a date.
func retryAfter(value string) time.Duration {
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(value); err == nil {
		return max(time.Until(date), 0)
	}
	return 0
}
