// Package collector tests the OTLP exporter against the real things: the
// OpenTelemetry Collector's receiver, the generated protocol types, profcheck,
// and otel-go's own exporters and instrumentation. It is a module of its own so
// that users do not depend on them.
package collector
