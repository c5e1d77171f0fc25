package collector

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/selfperf/selfperf/internal/test/batchtest"
)

// witness is a server for both protocols that tells how a request reached it.
// It returns its address.
func witness(t *testing.T, name string, id *identity, seen chan<- string) string {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		path := strings.NewReplacer("v1/traces", "SIGNAL", "v1development/profiles", "SIGNAL").Replace(r.URL.EscapedPath())
		timeout := ""
		if strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") {
			path, timeout = "gRPC", grpcTimeout(r.Header.Get("Grpc-Timeout"))
			w.Header().Set("Content-Type", "application/grpc")
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
			_, _ = w.Write(make([]byte, 5)) // an empty message
		}
		client := ""
		if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
			client = r.TLS.PeerCertificates[0].Subject.CommonName
		}
		seen <- fmt.Sprintf("server %s, path %s, encoding %q, headers %q %q, client %q, timeout %q", name, path,
			r.Header.Get("Content-Encoding")+r.Header.Get("Grpc-Encoding"), r.Header["A"], r.Header["B"], client, timeout)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(server.Close)
	if id == nil {
		server.Config.Protocols = new(http.Protocols)
		server.Config.Protocols.SetHTTP1(true)
		server.Config.Protocols.SetUnencryptedHTTP2(true)
		server.Start()
	} else {
		pair, err := tls.LoadX509KeyPair(id.cert, id.key)
		check(t, err)
		server.EnableHTTP2 = true
		server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequestClientCert, NextProtos: []string{"h2", "http/1.1"}}
		server.StartTLS()
	}
	return server.Listener.Addr().String()
}

// grpcTimeout rounds what is left of a timeout to hundreds of seconds.
func grpcTimeout(header string) string {
	d, _ := time.ParseDuration(strings.NewReplacer("n", "ns", "u", "us", "m", "ms", "S", "s").Replace(header))
	return d.Round(100 * time.Second).String()
}

// TestVariablesActAsInOtelGo gives otel-go's trace exporter and ours the same
// variables, and compares what reaches the servers. Each case names its endpoint.
func TestVariablesActAsInOtelGo(t *testing.T) {
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(error) {}))
	server, one, two := newIdentity(t, "server"), newIdentity(t, "one"), newIdentity(t, "two")
	seen := make(chan string, 10)
	plain := witness(t, "plain", nil, seen)
	expand := strings.NewReplacer(
		"$plain", plain, "$other", witness(t, "other", nil, seen), "$tls", witness(t, "tls", &server, seen),
		"$named", strings.Replace(plain, "127.0.0.1", "localhost", 1), "$ca", server.cert,
		"$cert1", one.cert, "$key1", one.key, "$cert2", two.cert, "$key2", two.key)
	const base, secure = "ENDPOINT=http://$plain|", "ENDPOINT=https://$tls|CERTIFICATE=$ca|"
	common := []string{
		"ENDPOINT=http://$plain",
		"ENDPOINT= HTTP://$plain/ ",
		"ENDPOINT=http://$plain/a/b",
		"ENDPOINT=http://$plain/a%2Fb/",
		base + "*_ENDPOINT=http://$other",
		base + "*_ENDPOINT=http://$other/exact/",
		base + "*_ENDPOINT=",
		base + "INSECURE=false",
		base + "HEADERS=a=1,b=x%20y%2Cz",
		base + "HEADERS= a = 1+1=2 ,broken,bad name=1,b=%zz,",
		base + "HEADERS=a=1|*_HEADERS=b=2",
		base + "COMPRESSION=GZIP",
		base + "COMPRESSION=gzip|*_COMPRESSION=none",
		base + "COMPRESSION=gzip|*_COMPRESSION=zip",
		base + "TIMEOUT=300000",
		base + "TIMEOUT=300000|*_TIMEOUT=500000",
		base + "TIMEOUT=300000|*_TIMEOUT=soon",
		base + "TIMEOUT=-1",
		secure + "INSECURE=true",
		secure + "CERTIFICATE=$cert1|*_CERTIFICATE=$ca",
		secure + "CLIENT_CERTIFICATE=$cert1|CLIENT_KEY=$key1",
		secure + "CLIENT_CERTIFICATE=$cert1|CLIENT_KEY=$key1|*_CLIENT_CERTIFICATE=$cert2|*_CLIENT_KEY=$key2",
		secure + "CLIENT_CERTIFICATE=$cert1|CLIENT_KEY=$key1|*_CLIENT_CERTIFICATE=$cert2",
	}
	only := map[string][]string{"grpc": {
		"ENDPOINT=$named|INSECURE=true",
		"ENDPOINT=dns:///$plain|INSECURE=false|*_INSECURE=TRUE",
		"ENDPOINT=dns:///$tls|CERTIFICATE=$ca",
		"ENDPOINT=http://$tls|CERTIFICATE=$ca",
	}}
	eachProtocol(t, func(t *testing.T, protocol string) {
		for _, variables := range append(only[protocol], common...) {
			t.Run(variables, func(t *testing.T) {
				for entry := range strings.SplitSeq(expand.Replace(variables), "|") {
					name, value, _ := strings.Cut(entry, "=")
					for _, signal := range []string{"TRACES", "PROFILES"} {
						t.Setenv("OTEL_EXPORTER_OTLP_"+strings.Replace(name, "*", signal, 1), value)
					}
				}
				exportSpan(t, protocol)
				want := <-seen
				check(t, export(t.Context(), t, batchtest.Batch(batchtest.CPU())))
				if got := <-seen; got != want {
					t.Errorf("ours:    %s\notel-go: %s", got, want)
				}
			})
		}
	})
}

func exportSpan(t *testing.T, protocol string) {
	var e sdktrace.SpanExporter
	var err error
	if protocol == "grpc" {
		e, err = otlptracegrpc.New(t.Context())
	} else {
		e, err = otlptracehttp.New(t.Context())
	}
	check(t, err)
	defer func() { check(t, e.Shutdown(context.Background())) }()
	check(t, e.ExportSpans(t.Context(), tracetest.SpanStubs{{Name: "span"}}.Snapshots()))
}
