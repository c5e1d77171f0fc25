package otlpclient

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/selfperf/selfperf/internal/export/otlpenc"
	"github.com/selfperf/selfperf/internal/export/otlpenv"
)

const protobufType = "application/x-protobuf"

type httpTransport struct {
	*Poster
	gzip bool
}

// NewHTTP returns the transport of http/protobuf. It speaks HTTP/1.1: with one request at a time
// HTTP/2 gains nothing, and its connections outlive a cancelled request.
func NewHTTP(s otlpenv.Settings) Transport {
	t := httpTransport{NewPoster(s, s.URL, func(t *http.Transport) { t.Protocols.SetHTTP1(true) }), s.Compression == otlpenv.Gzip}
	t.Header.Set("Content-Type", protobufType)
	if t.gzip {
		t.Header.Set("Content-Encoding", "gzip")
	}
	return t
}

func (t httpTransport) Send(ctx context.Context, body []byte) ([]byte, *Failure) {
	if t.gzip {
		body = Compress(body)
	}
	resp, answer, failure := t.Post(ctx, body, nil) //nolint:bodyclose // Post has closed it
	if failure != nil {
		return nil, failure
	}
	return judge(resp, answer)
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
		f.Kind, f.After = Refused, retryAfter(resp.Header.Get("Retry-After"))
	case http.StatusRequestEntityTooLarge:
		f.Kind = TooLarge
	case http.StatusBadRequest:
		// This is how servers built on http.MaxBytesReader say it.
		if strings.Contains(f.Detail, "request body too large") {
			f.Kind = TooLarge
		}
	case http.StatusNotFound:
		f.Summary += " (Parca takes only OTEL_EXPORTER_OTLP_PROFILES_PROTOCOL=grpc; a Collector needs a profiles pipeline, and --feature-gates=service.profilesSupport)"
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
