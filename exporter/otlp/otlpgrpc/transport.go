package otlpgrpc

import (
	"bytes"
	"context"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/selfperf/selfperf/internal/export/otlpclient"
	"github.com/selfperf/selfperf/internal/export/otlpenc"
	"github.com/selfperf/selfperf/internal/export/otlpenv"
)

const method = "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export"

type transport struct {
	target  string
	options []grpc.DialOption
	headers metadata.MD

	mu   sync.Mutex
	conn *grpc.ClientConn // nil until it is needed
}

func newTransport(s otlpenv.Settings) otlpclient.Transport {
	creds := insecure.NewCredentials()
	if s.Secure {
		creds = credentials.NewTLS(s.TLS)
	}
	t := &transport{target: s.Target, headers: metadata.New(otlpclient.Headers(s)), options: []grpc.DialOption{
		grpc.WithTransportCredentials(creds),
		grpc.WithUserAgent(otlpclient.UserAgent()),
	}}
	if s.Compression == otlpenv.Gzip {
		//nolint:staticcheck // What replaces these registers gzip for the whole program, its servers included.
		t.options = append(t.options, grpc.WithCompressor(grpc.NewGZIPCompressor()), grpc.WithDecompressor(grpc.NewGZIPDecompressor()))
	}
	return t
}

func (t *transport) connect() (*grpc.ClientConn, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var err error
	if t.conn == nil {
		t.conn, err = grpc.NewClient(t.target, t.options...)
	}
	return t.conn, err
}

func (t *transport) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	conn := t.conn
	if t.conn = nil; conn == nil {
		return nil
	}
	return conn.Close()
}

func (t *transport) Send(ctx context.Context, request []byte) ([]byte, *otlpclient.Failure) {
	conn, err := t.connect()
	if err != nil {
		return nil, &otlpclient.Failure{Kind: otlpclient.Permanent, Summary: "bad gRPC target", Detail: err.Error()}
	}
	var answer []byte
	var server peer.Peer
	ctx = metadata.NewOutgoingContext(ctx, t.headers)
	if err = conn.Invoke(ctx, method, &request, &answer, grpc.ForceCodec(rawCodec{}), grpc.Peer(&server)); err == nil {
		return answer, nil
	}
	failure := judge(status.Convert(err))
	if failure.Kind == otlpclient.Busy && server.Addr == nil {
		// The connection would now fail each call unheard until its own backoff
		// ends, up to two minutes on. The next attempt must be a real one.
		_ = t.Close()
		failure.Kind, failure.Summary = otlpclient.Unreachable, "no answer from the backend"
	}
	return nil, failure
}

func judge(s *status.Status) *otlpclient.Failure {
	f := &otlpclient.Failure{Summary: "the call ended with " + s.Code().String(), Detail: s.Message()}
	throttled := false
	for _, detail := range s.Proto().GetDetails() {
		if strings.HasSuffix(detail.GetTypeUrl(), "/google.rpc.RetryInfo") {
			throttled, f.After = true, otlpenc.ParseRetryInfo(detail.GetValue())
		}
	}
	switch s.Code() {
	case codes.Canceled, codes.DeadlineExceeded, codes.Aborted, codes.OutOfRange, codes.Unavailable, codes.DataLoss:
		f.Kind = otlpclient.Busy
	case codes.ResourceExhausted:
		if f.Kind = otlpclient.TooLarge; throttled {
			f.Kind = otlpclient.Busy
		}
	}
	return f
}

// rawCodec passes messages that are encoded already, as *[]byte.
type rawCodec struct{}

func (rawCodec) Name() string                  { return "proto" }
func (rawCodec) Marshal(v any) ([]byte, error) { return *v.(*[]byte), nil }

func (rawCodec) Unmarshal(data []byte, v any) error {
	*v.(*[]byte) = bytes.Clone(data)
	return nil
}
