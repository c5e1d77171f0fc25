package otlpgrpc

import (
	"context"
	"fmt"
	"net"
	"os"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/selfperf/selfperf/exporter/otlp"
	"github.com/selfperf/selfperf/internal/export/queue"
	"github.com/selfperf/selfperf/internal/test/batchtest"
)

// serve answers the nth call with f.
func serve(t *testing.T, f func(ctx context.Context, n int64) (string, error)) (string, *grpc.Server, *atomic.Int64) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var calls atomic.Int64
	server := grpc.NewServer(grpc.ForceServerCodec(rawCodec{}), grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		var message []byte
		if err := stream.RecvMsg(&message); err != nil {
			return err
		}
		answer, err := f(stream.Context(), calls.Add(1))
		if message = []byte(answer); err != nil {
			return err
		}
		return stream.SendMsg(&message)
	}))
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() { server.Stop(); l.Close() })
	return "http://" + l.Addr().String(), server, &calls
}

func flush(t *testing.T, url string, timeout time.Duration) (queue.Stats, error) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	e, err := New(otlp.WithEndpoint(url), otlp.WithTimeout(timeout), otlp.WithHeaders(map[string]string{"Api-Key": "secret"}))
	if err != nil {
		t.Fatal(err)
	}
	d := queue.New(queue.Config{}, e)
	d.Send(batchtest.Model(batchtest.Busy(1, 2)))
	err = d.Close(context.Background())
	return d.Stats()[0], err
}

func TestAnswers(t *testing.T) {
	for name, c := range map[string]struct {
		first  codes.Code
		answer string
		want   string // calls, exported, failed, rejected
		err    string
	}{
		"ok":          {codes.OK, "", "1 1 0 0", "<nil>"},
		"partial":     {codes.OK, "\x0a\x02\x08\x02", "1 1 0 2", "rejected 2"},
		"garbage":     {codes.OK, "\xff", "1 0 1 0", "not a protocol buffer"},
		"unavailable": {codes.Unavailable, "", "2 1 0 0", "<nil>"},
		"too large":   {codes.ResourceExhausted, "", "3 1 0 0", "<nil>"},
		"invalid":     {codes.InvalidArgument, "", "1 0 1 0", "InvalidArgument: got [[hidden]] [1]"},
	} {
		t.Run(name, func(t *testing.T) {
			url, _, calls := serve(t, func(ctx context.Context, n int64) (string, error) {
				if md, _ := metadata.FromIncomingContext(ctx); n == 1 {
					return c.answer, status.Error(c.first, fmt.Sprint("got ", md["api-key"], md["otlp-profiles-development-version"]))
				}
				return "", nil
			})
			s, err := flush(t, url, time.Minute)
			if got := fmt.Sprint(calls.Load(), s.Exported, s.Failed, s.Rejected); got != c.want || !strings.Contains(fmt.Sprint(err), c.err) {
				t.Errorf("got %s and %v, want %s and %s", got, err, c.want, c.err)
			}
		})
	}
}

func TestNoAnswer(t *testing.T) {
	url, server, _ := serve(t, func(ctx context.Context, _ int64) (string, error) { <-ctx.Done(); return "", ctx.Err() })
	if s, err := flush(t, url, 300*time.Millisecond); err == nil || s.Dropped != 1 {
		t.Errorf("a stalled backend gave %v and %+v", err, s)
	}
	server.Stop()
	// Retries would run into the test's own time limit.
	if s, err := flush(t, url, time.Hour); err == nil || s.Dropped != 1 {
		t.Errorf("a refused connection gave %v and %+v", err, s)
	}
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(time.Millisecond) {
		var stacks strings.Builder
		_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1)
		if !strings.Contains(stacks.String(), "google.golang.org/grpc") {
			break
		}
		if time.Now().After(deadline) {
			t.Fatalf("goroutines are left:\n%s", &stacks)
		}
	}
}

func TestRegistersNothing(t *testing.T) {
	if encoding.GetCompressor("gzip") != nil || encoding.GetCodec("proto") != nil {
		t.Error("importing the package changed gRPC for the whole program")
	}
}
