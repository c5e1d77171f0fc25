package collector

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/collector/consumer/consumererror"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/exporter/otlp"
	"github.com/selfperf/selfperf/internal/test/batchtest"
)

// eachProtocol runs f under each name that the Collector has for a protocol,
// with the variable set to match.
func eachProtocol(t *testing.T, f func(t *testing.T, protocol string)) {
	for protocol, value := range map[string]string{"http": "http/protobuf", "grpc": "grpc"} {
		t.Run(protocol, func(t *testing.T) {
			t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", value)
			f(t, protocol)
		})
	}
}

func export(ctx context.Context, t *testing.T, batch *exporter.Batch, opts ...otlp.Option) error {
	t.Helper()
	e, err := otlp.New(opts...)
	check(t, err)
	defer func() { check(t, e.Shutdown(ctx)) }()
	return e.Export(ctx, batch)
}

// once is a context too short for a retry, which waits 500 ms at least.
func once(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 400*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestCollectorTakesEveryKind(t *testing.T) {
	server, client := newIdentity(t, "server"), newIdentity(t, "client")
	batch := batchtest.Batch(everyKind()...)
	eachProtocol(t, func(t *testing.T, protocol string) {
		for _, security := range []string{"plain", "TLS", "mutual TLS"} {
			for _, compression := range []string{"none", "gzip"} {
				t.Run(security+","+compression, func(t *testing.T) {
					scheme, extra := "http://", settings{}
					tls := settings{"cert_file": server.cert, "key_file": server.key}
					if security != "plain" {
						scheme, extra["tls"] = "https://", tls
						t.Setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", server.cert)
					}
					if security == "mutual TLS" {
						tls["client_ca_file"] = client.cert
						t.Setenv("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", client.cert)
						t.Setenv("OTEL_EXPORTER_OTLP_CLIENT_KEY", client.key)
					}
					collector := startCollector(t, protocol, extra)
					t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", scheme+collector.address)
					t.Setenv("OTEL_EXPORTER_OTLP_COMPRESSION", compression)
					check(t, export(t.Context(), t, batch))
					sameSamples(t, readOTLP(collector.received()...), viaPprof(t, batch))
				})
			}
		}
	})
}

func TestStrangersDoNotConnect(t *testing.T) {
	server, stranger := newIdentity(t, "server"), newIdentity(t, "stranger")
	eachProtocol(t, func(t *testing.T, protocol string) {
		for name, c := range map[string]struct{ trusted, client identity }{"server": {stranger, server}, "client": {server, stranger}} {
			t.Run(name, func(t *testing.T) {
				collector := startCollector(t, protocol, settings{"tls": settings{"cert_file": server.cert, "key_file": server.key, "client_ca_file": server.cert}})
				t.Setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", c.trusted.cert)
				t.Setenv("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", c.client.cert)
				t.Setenv("OTEL_EXPORTER_OTLP_CLIENT_KEY", c.client.key)
				err := export(once(t), t, batchtest.Batch(batchtest.CPU()), otlp.WithEndpoint("https://"+collector.address))
				if err == nil || len(collector.received()) > 0 {
					t.Errorf("an unknown %s was accepted: %v", name, err)
				}
			})
		}
	})
}

func TestSplitWhenTheCollectorSaysTooLarge(t *testing.T) {
	large := batchtest.Busy(1, 300)
	for i, s := range large.Samples {
		s.Tags[1].Value = fmt.Sprintf("%08000d", i) // 2.4 MB in all
	}
	batch := batchtest.Batch(large)
	want := viaPprof(t, batch)
	eachProtocol(t, func(t *testing.T, protocol string) {
		limit := map[string]settings{"http": {"max_request_body_size": 1 << 20}, "grpc": {"max_recv_msg_size_mib": 1}}
		collector := startCollector(t, protocol, limit[protocol])
		check(t, export(t.Context(), t, batch, otlp.WithEndpoint("http://"+collector.address), otlp.WithTimeout(time.Minute), otlp.WithMaxRequestSize(8<<20)))
		if n := len(collector.received()); n < 3 {
			t.Errorf("%d requests, so the limit was not reached", n)
		}
		sameSamples(t, readOTLP(collector.received()...), want)
	})
}

func TestEachPartStandsAlone(t *testing.T) {
	const limit = 20 << 10
	batch := batchtest.Batch(append(everyKind()[1:], batchtest.Busy(2, 100))...)
	checker := startChecker(t)
	check(t, export(t.Context(), t, batch, otlp.WithEndpoint("http://"+checker.address), otlp.WithMaxRequestSize(limit)))
	for _, request := range checker.received() {
		if size := proto.Size(request); size > limit {
			t.Errorf("a request of %d bytes", size)
		}
	}
	sameSamples(t, readOTLP(checker.received()...), viaPprof(t, batch))
}

func TestCollectorRefusals(t *testing.T) {
	const delay = time.Second // more than the first backoff can be
	throttle, err := status.New(codes.ResourceExhausted, "slow down").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(delay)})
	check(t, err)
	batch := batchtest.Batch(batchtest.CPU())
	eachProtocol(t, func(t *testing.T, protocol string) {
		collector := startCollector(t, protocol, nil)
		opts := []otlp.Option{otlp.WithEndpoint("http://" + collector.address), otlp.WithHeaders(map[string]string{"Api-Key": "s3cret"})}

		collector.refuse(consumererror.NewPermanent(errors.New("bad key s3cret")))
		err := export(t.Context(), t, batch, opts...)
		if err == nil || !strings.Contains(err.Error(), "bad key [hidden]") || len(collector.received()) > 0 {
			t.Fatalf("a permanent refusal gave %v", err)
		}

		collector.refuse(throttle.Err())
		start := time.Now()
		check(t, export(t.Context(), t, batch, opts...))
		if waited := time.Since(start); waited < delay {
			t.Errorf("tried again after %v, but was asked to wait %v", waited, delay)
		}
		sameSamples(t, readOTLP(collector.received()...), viaPprof(t, batch))
	})
}
