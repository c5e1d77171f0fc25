package otlpgrpc

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/selfperf/selfperf/internal/export/otlpclient"
	"github.com/selfperf/selfperf/internal/export/otlpenv"
)

const method = "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export"

// transport makes unary calls: a POST over HTTP/2 of one message, with the status in the trailers.
type transport struct {
	*otlpclient.Poster
	gzip bool
}

func newTransport(s otlpenv.Settings) transport {
	to := &url.URL{Scheme: "http", Host: s.Address, Path: method}
	if s.Secure {
		to.Scheme = "https"
	}
	if s.Network == "unix" {
		to.Host = "localhost"
	}
	t := transport{gzip: s.Compression == otlpenv.Gzip, Poster: otlpclient.NewPoster(s, to, func(t *http.Transport) {
		t.Protocols.SetHTTP2(true)
		t.Protocols.SetUnencryptedHTTP2(true)
		if !s.Secure || s.Network == "unix" {
			t.Proxy = nil // net/http tunnels through a proxy only for TLS
		}
		if s.Network == "unix" {
			t.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, s.Network, s.Address)
			}
		}
	})}
	for key, values := range t.Header {
		if strings.HasSuffix(key, "-Bin") {
			values[0] = base64.RawStdEncoding.EncodeToString([]byte(values[0]))
		}
	}
	t.Header.Set("Content-Type", "application/grpc")
	t.Header.Set("Te", "trailers")
	if t.gzip {
		t.Header.Set("Grpc-Encoding", "gzip")
	}
	return t
}

func (t transport) Send(ctx context.Context, request []byte) ([]byte, *otlpclient.Failure) {
	var compressed byte
	if t.gzip {
		compressed, request = 1, otlpclient.Compress(request)
	}
	framed := append(binary.BigEndian.AppendUint32([]byte{compressed}, uint32(len(request))), request...)
	const mostDigits = 99_999_999
	deadline, _ := ctx.Deadline() // each attempt has one
	timeout := fmt.Sprintf("%dm", min(max(time.Until(deadline).Milliseconds(), 1), mostDigits))
	resp, body, failure := t.Post(ctx, framed, http.Header{"Grpc-Timeout": {timeout}}) //nolint:bodyclose // Post has closed it
	if failure == nil {
		failure = judge(resp)
	}
	if failure != nil {
		if failure.Kind == otlpclient.Unanswered || failure.Kind == otlpclient.Unreachable {
			_ = t.Close() // a connection of HTTP/2 outlives its failed call, even if it is dead
		}
		return nil, failure
	}
	answer, err := unframe(body)
	if err != nil {
		return nil, &otlpclient.Failure{Kind: otlpclient.Permanent, Summary: "the backend's answer is not a gRPC message", Detail: err.Error()}
	}
	return answer, nil
}

// unframe returns the one message of a body: after a flag for compression, and its length.
func unframe(body []byte) ([]byte, error) {
	const prefix = 5
	if len(body) < prefix || int64(binary.BigEndian.Uint32(body[1:])) != int64(len(body)-prefix) {
		return nil, errors.New("its length is wrong")
	}
	if body[0] == 0 {
		return body[prefix:], nil
	}
	zr, err := gzip.NewReader(bytes.NewReader(body[prefix:]))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(zr, otlpclient.MaxAnswer))
}
