package collector

import (
	"context"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/open-telemetry/sig-profiling/profcheck"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer/xconsumer"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/xreceiver"
	pb "go.opentelemetry.io/proto/otlp/profiles/v1development"
	"google.golang.org/protobuf/proto"
)

// backend is a server on the loopback interface, and the requests that it took.
type backend struct {
	address string

	mu       sync.Mutex
	requests []*pb.ProfilesData
	refusals []error // the Collector's next answers
}

func (b *backend) add(request []byte) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.refusals) > 0 {
		err := b.refusals[0]
		b.refusals = b.refusals[1:]
		return err
	}
	data := &pb.ProfilesData{}
	b.requests = append(b.requests, data)
	return proto.Unmarshal(request, data)
}

func (b *backend) refuse(errs ...error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refusals = errs
}

func (b *backend) received() []*pb.ProfilesData {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.requests)
}

// settings is a part of the Collector's configuration.
type settings = map[string]any

// startCollector runs the Collector's OTLP receiver for "http" or "grpc". What
// it keeps has been through the Collector's own decoder and encoder.
func startCollector(t *testing.T, protocol string, extra settings) *backend {
	t.Helper()
	b := &backend{}
	next, err := xconsumer.NewProfiles(func(_ context.Context, p pprofile.Profiles) error {
		request, err := (&pprofile.ProtoMarshaler{}).MarshalProfiles(p)
		if err != nil {
			return err
		}
		return b.add(request)
	})
	check(t, err)
	factory := otlpreceiver.NewFactory().(xreceiver.Factory)
	set := receiver.Settings{ID: component.NewID(factory.Type()), TelemetrySettings: componenttest.NewNopTelemetrySettings()}
	// The receiver cannot tell which port it got, and a free one may be taken
	// before it binds.
	for range 5 {
		b.address = freeAddress(t)
		server := settings{"endpoint": b.address}
		maps.Copy(server, extra)
		cfg := factory.CreateDefaultConfig()
		check(t, confmap.NewFromStringMap(settings{"protocols": settings{protocol: server}}).Unmarshal(cfg))
		var r xreceiver.Profiles
		r, err = factory.CreateProfiles(t.Context(), set, cfg, next)
		check(t, err)
		t.Cleanup(func() { check(t, r.Shutdown(context.Background())) })
		if err = r.Start(t.Context(), componenttest.NewNopHost()); err == nil {
			return b
		}
	}
	t.Fatal(err)
	return nil
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	return l
}

func freeAddress(t *testing.T) string {
	l := listen(t)
	defer l.Close()
	return l.Addr().String()
}

// startChecker runs an HTTP server that puts each request, as it was sent,
// through [conform].
func startChecker(t *testing.T) *backend {
	b := &backend{}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		request, err := io.ReadAll(r.Body)
		if err == nil {
			err = b.add(request)
		}
		if err != nil {
			t.Error(err)
		}
		conform(t, request)
	}))
	t.Cleanup(server.Close)
	b.address = server.Listener.Addr().String()
	return b
}

// conform checks a request with profcheck, and for what Pyroscope or Parca
// would refuse it for.
func conform(t *testing.T, request []byte) *pb.ProfilesData {
	t.Helper()
	data, known := &pb.ProfilesData{}, &pb.ProfilesData{}
	if err := proto.Unmarshal(request, data); err != nil {
		t.Errorf("the generated types cannot read the request: %v", err)
		return data
	}
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(request, known); err != nil || !proto.Equal(data, known) {
		t.Errorf("the request has fields that the generated types do not know (%v)", err)
	}
	checker := profcheck.ConformanceChecker{CheckDictionaryDuplicates: true, CheckSampleTimestampShape: true}
	if err := checker.Check(data); err != nil {
		t.Errorf("profcheck: %v", err)
	}
	for _, p := range profilesOf(data) {
		if len(p.Samples) == 0 || p.Period <= 0 || p.PeriodType == nil || len(p.ProfileId) != 16 {
			t.Errorf("a profile has %d samples, period %d of %v, and ID %x", len(p.Samples), p.Period, p.PeriodType, p.ProfileId)
		}
		if slices.ContainsFunc(p.Samples, func(s *pb.Sample) bool { return len(s.Values) > 1 }) {
			t.Error("a sample has several values")
		}
	}
	return data
}
