// Package otlpgrpc adds gRPC to the OTLP exporter. It is a package of its own
// so that only programs that want gRPC link it.
//
// Importing it is enough to make OTEL_EXPORTER_OTLP_PROTOCOL=grpc work:
//
//	import _ "github.com/selfperf/selfperf/exporter/otlp/otlpgrpc"
//
// It registers nothing with gRPC or with protobuf, so the program's own clients
// and servers behave as before.
package otlpgrpc

import (
	"slices"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/exporter/otlp"
	"github.com/selfperf/selfperf/internal/export/otlpclient"
)

func init() { otlpclient.LinkGRPC(newTransport) }

// New is [otlp.New] over gRPC, whatever the protocol variables say.
func New(opts ...otlp.Option) (exporter.Exporter, error) {
	return otlp.New(append(slices.Clip(opts), otlp.WithProtocol(otlp.GRPC))...)
}
