// Package otlp sends profiles to an OpenTelemetry Collector, or to any backend
// that takes OTLP's profiles signal.
//
// A profiler uses this exporter by default. Call [New] to set in code what
// would otherwise come from these variables:
//
//	OTEL_EXPORTER_OTLP_ENDPOINT            http://localhost:4318, or port 4317 for gRPC
//	OTEL_EXPORTER_OTLP_PROTOCOL            http/protobuf, or grpc
//	OTEL_EXPORTER_OTLP_HEADERS             key=value,key=value, with values percent-encoded
//	OTEL_EXPORTER_OTLP_TIMEOUT             10000, in milliseconds
//	OTEL_EXPORTER_OTLP_COMPRESSION         none, or gzip
//	OTEL_EXPORTER_OTLP_CERTIFICATE         a PEM file of the authorities to trust
//	OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE  a PEM file, for mutual TLS
//	OTEL_EXPORTER_OTLP_CLIENT_KEY          a PEM file, for mutual TLS
//	OTEL_EXPORTER_OTLP_INSECURE            true for no TLS, if the endpoint has no scheme
//
// Each has a twin that begins OTEL_EXPORTER_OTLP_PROFILES_ and beats it. An
// option beats both. gRPC needs an import of the package otlpgrpc.
package otlp

import (
	"crypto/tls"
	"maps"
	"time"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/internal/export/otlpclient"
	"github.com/selfperf/selfperf/internal/export/otlpenv"
)

// New returns an OTLP exporter. It connects at the first export, so an error
// means a bad option or variable, never a backend that is down.
//
// Under a profiler, an export that fails for a passing reason is retried for as
// long as the queue has room. Called directly, Export retries for a minute.
func New(opts ...Option) (exporter.Exporter, error) {
	var o otlpenv.Options
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&o)
		}
	}
	return otlpclient.New(o)
}

// Option is a setting for [New].
type Option struct{ apply func(*otlpenv.Options) }

// Protocol is a way to carry OTLP.
type Protocol string

// The protocols.
const (
	HTTP Protocol = "http/protobuf"
	GRPC Protocol = "grpc" // needs an import of the package otlpgrpc
)

// WithProtocol chooses the protocol.
func WithProtocol(p Protocol) Option {
	return Option{func(o *otlpenv.Options) { o.Protocol = string(p) }}
}

// WithEndpoint sets the backend's base URL, such as "https://otel.example:4318".
// HTTP adds /v1development/profiles to it. gRPC also takes its own targets, such
// as "unix:///run/otel.sock". A user and password in the URL are sent as basic
// authentication.
func WithEndpoint(base string) Option {
	return Option{func(o *otlpenv.Options) { o.Endpoint, o.ExactPath = base, false }}
}

// WithEndpointURL is like [WithEndpoint], but HTTP uses the URL as it is given.
func WithEndpointURL(url string) Option {
	return Option{func(o *otlpenv.Options) { o.Endpoint, o.ExactPath = url, true }}
}

// WithHeaders sets the headers of each request. Their values appear in no error
// and no log.
func WithHeaders(headers map[string]string) Option {
	own := map[string]string{}
	maps.Copy(own, headers)
	return Option{func(o *otlpenv.Options) { o.Headers = own }}
}

// WithTimeout bounds each attempt to export, and the flush when a profiler stops.
func WithTimeout(d time.Duration) Option {
	return Option{func(o *otlpenv.Options) { o.Timeout = d }}
}

// Compression is a way to shrink requests.
type Compression string

// The compressions.
const (
	NoCompression Compression = "none"
	Gzip          Compression = "gzip"
)

// WithCompression chooses the compression.
func WithCompression(c Compression) Option {
	return Option{func(o *otlpenv.Options) { o.Compression = string(c) }}
}

// WithTLSConfig sets the TLS configuration, in place of the certificate variables.
func WithTLSConfig(cfg *tls.Config) Option {
	own := cfg.Clone()
	return Option{func(o *otlpenv.Options) { o.TLS = own }}
}

// WithMaxRequestSize sets the size, in bytes before compression, above which a
// batch is split. The default is 4 MiB. A batch is also split when the backend
// refuses it as too large.
func WithMaxRequestSize(bytes int) Option {
	return Option{func(o *otlpenv.Options) { o.MaxRequest = bytes }}
}

// WithoutThreads leaves the attributes thread.id and thread.name out. That
// makes requests smaller, and saves series in a backend that starts one for
// each set of attributes.
func WithoutThreads() Option {
	return Option{func(o *otlpenv.Options) { o.Encoding.NoThreads = true }}
}

// WithRepeatedFunctions lists each function twice in a request. Parca 0.28 needs
// that: it takes each frame's function from the entry before the right one, and
// would show wrong names. Other backends read the same profile either way.
func WithRepeatedFunctions() Option {
	return Option{func(o *otlpenv.Options) { o.Encoding.RepeatFunctions = true }}
}
