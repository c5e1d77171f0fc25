package collector

import (
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/selfperf/selfperf/internal/test/e2e"
	work "github.com/selfperf/selfperf/internal/test/e2e/load"
	"github.com/selfperf/selfperf/profiler"
)

func collect(t *testing.T, reader sdkmetric.Reader) map[string]metricdata.Aggregation {
	t.Helper()
	var all metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &all); err != nil {
		t.Fatal(err)
	}
	found := make(map[string]metricdata.Aggregation)
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			found[m.Name] = m.Data
		}
	}
	return found
}

func TestCountersAreMetrics(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	run := e2e.Start(t, profiler.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))), profiler.WithInterval(50*time.Millisecond))
	for s := run.Status(); s.Events[0].Samples < 10 || s.Exporters[0].Exported == 0; s = run.Status() {
		work.For(50*time.Millisecond, work.Compute)
	}
	before := run.Status()
	metrics := collect(t, reader)
	after := run.Finish().Status

	between := func(name string, with attribute.KeyValue, least, most int64) {
		t.Helper()
		sum, _ := metrics[name].(metricdata.Sum[int64])
		for _, point := range sum.DataPoints {
			if value, _ := point.Attributes.Value(with.Key); value == with.Value && least <= point.Value && point.Value <= most {
				return
			}
		}
		t.Errorf("%s is %+v, want from %d to %d with %v", name, metrics[name], least, most, with)
	}
	between("selfperf.samples", attribute.String("selfperf.event", "cpu"), before.Events[0].Samples, after.Events[0].Samples)
	between("selfperf.samples.incomplete", attribute.String("selfperf.reason", "lost"), before.Events[0].Lost, after.Events[0].Lost)
	between("selfperf.exporter.batches", attribute.String("selfperf.outcome", "exported"), before.Exporters[0].Exported, after.Exporters[0].Exported)
	if cost, _ := metrics["selfperf.cpu.time"].(metricdata.Sum[float64]); len(cost.DataPoints) != 1 || cost.DataPoints[0].Value < before.Cost.Seconds() {
		t.Errorf("the cost is %+v, want %v or more", cost, before.Cost)
	}
	if left := collect(t, reader); len(left) > 0 {
		t.Errorf("after Stop there are still %v", left)
	}
}
