// Package otlpgrpc is the OTLP exporter over gRPC. The package otlp, and so a profiler, uses it
// when an option or OTEL_EXPORTER_OTLP_PROTOCOL says "grpc": a program need not import it.
//
// It makes its calls with net/http, and does not link the module google.golang.org/grpc.
package otlpgrpc

import (
	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/internal/export/otlpclient"
	"github.com/selfperf/selfperf/internal/export/otlpenv"
)

// Option is one of the options of the package otlp.
type Option = otlpenv.Option

// New is otlp.New over gRPC, whatever the protocol variables say.
func New(opts ...Option) (exporter.Exporter, error) {
	o := otlpenv.Apply(opts)
	o.Protocol = otlpenv.GRPC
	s, err := otlpenv.Resolve(o)
	if err != nil {
		return nil, err
	}
	return otlpclient.New(s, newTransport(s)), nil
}
