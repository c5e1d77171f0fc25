package collector

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/pprof/profile"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	pb "go.opentelemetry.io/proto/otlp/profiles/v1development"

	"github.com/selfperf/selfperf/internal/test/e2e/load"
	"github.com/selfperf/selfperf/internal/test/testenv"
	"github.com/selfperf/selfperf/profiler"
)

// start runs a profiler whose default exporter sends to address.
func start(t *testing.T, address string, opts ...profiler.Option) *profiler.Profiler {
	t.Helper()
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://"+address)
	p, err := profiler.Start(append(opts, profiler.WithLogger(slog.New(slog.DiscardHandler)))...)
	check(t, err)
	t.Cleanup(func() { _ = p.Stop(context.Background()) })
	return p
}

// burn does a fixed amount of work. A round of Spin takes four cycles, so
// n million take n ms or more at 5 GHz.
//
//go:noinline
func burn(millions int) { _ = load.Spin(millions * 1.25e6) }

func readFiles(t *testing.T, dir string) []record {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "*.pb.gz"))
	check(t, err)
	var all []record
	for _, path := range paths {
		data, err := os.ReadFile(path)
		check(t, err)
		p, err := profile.ParseData(data)
		check(t, err)
		all = append(all, readPprof(regexp.MustCompile(`-\d{8}T.*`).ReplaceAllString(filepath.Base(path), ""), p)...)
	}
	return all
}

func TestCollectorGetsWhatTheFilesHold(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		collector, dir := startCollector(t, protocol, nil), t.TempDir()
		t.Setenv("OTEL_SERVICE_NAME", "shop")
		before := time.Now()
		p := start(t, collector.address, profiler.WithEvents("cpu/freq=499/"), profiler.WithOutput(dir), profiler.WithInterval(200*time.Millisecond))
		for _, tenant := range []string{"a", "b"} {
			profiler.Do(t.Context(), func(context.Context) { burn(150) }, attribute.String("tenant", tenant))
		}
		check(t, p.Stop(t.Context()))
		after := time.Now()

		records := readOTLP(collector.received()...)
		sameSamples(t, records, readFiles(t, dir))
		burnt := map[string]time.Duration{}
		for _, r := range records {
			// The second of slack is for a clock that is being adjusted.
			from, to := time.Unix(0, r.start), time.Unix(0, r.start+r.duration)
			if from.Before(before.Add(-time.Second)) || to.After(after.Add(time.Second)) {
				t.Fatalf("a window of %v to %v, in a run of %v to %v", from, to, before, after)
			}
			if strings.Contains(r.stack, "collector.burn ") {
				burnt[r.tags["tenant"]] += time.Duration(r.value)
			}
		}
		if burnt["a"] < 50*time.Millisecond || burnt["b"] < 50*time.Millisecond {
			t.Errorf("each tenant burnt 150 ms or more, but the Collector has %v", burnt)
		}
		if got := serviceName(collector.received()[0]); got != "shop" {
			t.Errorf("the service is %q", got)
		}
	})
}

// serviceName reads a request from the Collector, which puts the resource's
// strings in the dictionary.
func serviceName(data *pb.ProfilesData) string {
	text := data.Dictionary.StringTable
	for _, a := range data.ResourceProfiles[0].Resource.Attributes {
		if text[a.KeyStrindex] == "service.name" {
			return text[a.Value.GetStringValueStrindex()]
		}
	}
	return ""
}

// stir gives each kind of profile something to see, and returns memory to keep.
func stir() [][]byte {
	debug.FreeOSMemory() // or the pages of an earlier test would not fault again
	var mu sync.Mutex
	var wg sync.WaitGroup
	var kept [][]byte
	for range 4 {
		wg.Go(func() {
			for range 8 {
				burn(5)
				mu.Lock()
				block := make([]byte, 2<<20)
				for i := 0; i < len(block); i += 4096 {
					block[i] = 1
				}
				kept = append(kept, block)
				time.Sleep(20 * time.Millisecond)
				mu.Unlock()
			}
		})
	}
	wg.Wait()
	// The runtime publishes allocations when a collection has ended.
	runtime.GC()
	runtime.GC()
	return kept
}

func TestEveryRealProfileConforms(t *testing.T) {
	for _, events := range [][]string{{"cpu", "wall", "heap", "allocs", "mutex/period=1/", "block", "goroutine"}, {"page-faults/period=10/"}} {
		t.Run(strings.Join(events, ","), func(t *testing.T) {
			if events[0] != "cpu" && !slices.Contains(profiler.AvailableEvents(), "page-faults") {
				testenv.Lacks(t, "page faults need perf_event_open")
			}
			checker, dir := startChecker(t), t.TempDir()
			p := start(t, checker.address, profiler.WithEvents(events...), profiler.WithOutput(dir))
			kept := stir()
			check(t, p.Stop(t.Context()))
			runtime.KeepAlive(kept)

			records := readOTLP(checker.received()...)
			sameSamples(t, records, readFiles(t, dir))
			for _, event := range events {
				name, _, _ := strings.Cut(strings.ReplaceAll(event, "-", "_"), "/")
				if !slices.ContainsFunc(records, func(r record) bool { return r.event == name && strings.Contains(r.stack, "collector.") }) {
					t.Errorf("no sample of %s is in this package", event)
				}
			}
		})
	}
}

func TestOddTagsStayDistinct(t *testing.T) {
	long := "x" + strings.Repeat("é", 200) // byte 256 is inside a character
	tags := [][2]string{{"k", "\xff\x01"}, {"k", "\xfe\x01"}, {"k", "\uFFFD\x01"}, {"k", "a\x00"}, {"k", "a"}, {"k", ""}, {"", "a"}, {"k", long}, {"k", long[:200]}}
	collector := startCollector(t, "grpc", nil)
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
	p := start(t, collector.address, profiler.WithEvents("cpu/freq=499/"))
	for i, tag := range tags {
		// 60 ms are 6 ticks of the slowest kernel clock.
		pprof.Do(t.Context(), pprof.Labels(tag[0], tag[1], "case", fmt.Sprint(i)), func(context.Context) { burn(60) })
	}
	check(t, p.Stop(t.Context()))
	cases := map[string]string{}
	for _, r := range readOTLP(collector.received()...) {
		if n, ok := r.tags["case"]; ok && len(r.tags) == 2 {
			delete(r.tags, "case")
			cases[fmt.Sprintf("%q", r.tags)] = n
		}
	}
	if len(cases) != len(tags) {
		t.Errorf("%d tags arrived as %q", len(tags), cases)
	}
}

func TestStopWhileTheBackendFails(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"refuses": nil,
		"503":     func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
		"stalls": func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		},
	} {
		t.Run(name, func(t *testing.T) {
			server, dir := httptest.NewServer(handler), t.TempDir()
			defer server.Close()
			if handler == nil {
				server.Close()
			}
			t.Setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "300")
			p := start(t, server.Listener.Addr().String(), profiler.WithOutput(dir))
			burn(100)
			// The backend fails for ever, so only the timeout can end this. The tests
			// of internal/export/queue check when, on a clock that is not real.
			if p.Stop(context.Background()) == nil {
				t.Error("Stop returned no error")
			}
			var dropped int64
			for _, e := range p.Status().Exporters {
				dropped += e.Dropped
			}
			if dropped != 1 || len(readFiles(t, dir)) == 0 {
				t.Errorf("want the one batch dropped, and its file written: %+v", p.Status().Exporters)
			}
		})
	}
}

func TestVariablesTurnOTLPOff(t *testing.T) {
	for name, value := range map[string]string{"OTEL_PROFILES_EXPORTER": "none", "OTEL_SDK_DISABLED": "true"} {
		t.Run(name, func(t *testing.T) {
			checker := startChecker(t)
			t.Setenv(name, value)
			p := start(t, checker.address, profiler.WithOutput(t.TempDir()))
			burn(100)
			if err := p.Stop(t.Context()); err != nil || len(checker.received()) > 0 {
				t.Errorf("Stop returned %v, after %d requests", err, len(checker.received()))
			}
		})
	}
}

// A program with two sets of generated OTLP types panics before main, and one
// that changes gRPC's codecs breaks the other exporters.
func TestThreeSignalsInOneProgram(t *testing.T) {
	var traces, metrics, profiles atomic.Int32
	mux := http.NewServeMux()
	for path, n := range map[string]*atomic.Int32{"/v1/traces": &traces, "/v1/metrics": &metrics, "/v1development/profiles": &profiles} {
		mux.HandleFunc(path, func(http.ResponseWriter, *http.Request) { n.Add(1) })
	}
	server := httptest.NewServer(mux)
	defer server.Close()
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.URL)
	ctx := t.Context()
	spanExporter, err := otlptracehttp.New(ctx)
	check(t, err)
	metricExporter, err := otlpmetrichttp.New(ctx)
	check(t, err)
	tp := sdktrace.NewTracerProvider(sdktrace.WithSyncer(spanExporter))
	mp := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewPeriodicReader(metricExporter)))

	p := start(t, server.Listener.Addr().String(), profiler.WithMeterProvider(mp))
	_, span := profiler.TracerProvider(tp).Tracer("test").Start(ctx, "work")
	burn(100)
	span.End()
	check(t, errors.Join(mp.ForceFlush(ctx), p.Stop(ctx), tp.Shutdown(ctx), mp.Shutdown(ctx)))
	if traces.Load() == 0 || metrics.Load() == 0 || profiles.Load() == 0 {
		t.Errorf("requests: %d of traces, %d of metrics, %d of profiles", traces.Load(), metrics.Load(), profiles.Load())
	}
}
