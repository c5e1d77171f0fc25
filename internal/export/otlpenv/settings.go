package otlpenv

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/selfperf/selfperf/internal/export/otlpenc"
	"github.com/selfperf/selfperf/internal/export/queue"
)

// The protocols and compressions, as the variables spell them.
const (
	HTTP = "http/protobuf"
	GRPC = "grpc"

	Gzip          = "gzip"
	NoCompression = "none"
)

const (
	signalPath = "v1development/profiles"
	// maxRequest is what a gRPC receiver takes by default.
	maxRequest = 4 << 20
)

// Options is what a program chose in code. What is zero comes from the variables.
type Options struct {
	Protocol    string
	Endpoint    string
	ExactPath   bool // Endpoint is the whole URL, not a base
	Headers     map[string]string
	Compression string
	Timeout     time.Duration
	TLS         *tls.Config
	MaxRequest  int // bytes before compression
	Encoding    otlpenc.Options
}

// Settings is Options with nothing left open.
type Settings struct {
	Options
	// URL is where HTTP posts to, and may hold credentials. It is nil for a
	// gRPC target that is no http or https URL.
	URL *url.URL
	// Target is what gRPC dials. For HTTP it is the URL without its secrets.
	Target string
	Secure bool
}

// Resolve checks o, and completes it from the environment.
func Resolve(o Options) (Settings, error) {
	err := o.check()
	if err == nil && o.Protocol == "" {
		o.Protocol, err = protocol()
	}
	if err == nil && o.TLS == nil {
		o.TLS, err = certificates()
	}
	if err != nil {
		return Settings{}, err
	}
	if o.Headers == nil {
		o.Headers = headers()
	}
	if o.Compression == "" {
		o.Compression = compression()
	}
	if o.Timeout == 0 {
		o.Timeout = cmp.Or(timeout(), queue.DefaultTimeout)
	}
	o.MaxRequest = cmp.Or(o.MaxRequest, maxRequest)
	o.Encoding.Version = otlpenc.Version()

	source := "the endpoint option"
	if o.Endpoint == "" {
		v := first("ENDPOINT")
		source, o.Endpoint, o.ExactPath = v.name, v.value, strings.HasPrefix(v.name, perSignal)
	}
	s := Settings{Options: o}
	if err := s.locate(); err != nil {
		return Settings{}, fmt.Errorf("%s: %w", source, err)
	}
	return s, nil
}

func (o Options) check() error {
	switch {
	case o.Protocol != "" && o.Protocol != HTTP && o.Protocol != GRPC:
		return fmt.Errorf("WithProtocol: unknown protocol %q; the choices are %s and %s", o.Protocol, HTTP, GRPC)
	case o.Compression != "" && o.Compression != Gzip && o.Compression != NoCompression:
		return fmt.Errorf("WithCompression: unknown compression %q; the choices are %s and %s", o.Compression, Gzip, NoCompression)
	case o.Timeout < 0:
		return fmt.Errorf("WithTimeout: %v is negative", o.Timeout)
	case o.MaxRequest < 0:
		return fmt.Errorf("WithMaxRequestSize: %d is negative", o.MaxRequest)
	}
	for key, value := range o.Headers {
		if !validHeader(key, "") {
			return errors.New("WithHeaders: a name is empty, or holds a space or a separator")
		}
		if !validHeader(key, value) {
			return fmt.Errorf("WithHeaders: the value of %s holds a control character", key)
		}
	}
	return nil
}

// locate works out where to connect to, and whether with TLS. The scheme
// decides. Without one, the INSECURE variables do, and then TLS is the default
// for all but the default endpoint and Unix sockets.
func (s *Settings) locate() error {
	insecure := s.Endpoint == "" || strings.HasPrefix(s.Endpoint, "unix:") || strings.HasPrefix(s.Endpoint, "unix-abstract:")
	if v := first("INSECURE"); v.name != "" {
		insecure = strings.EqualFold(v.value, "true")
	}
	s.Secure = !insecure || s.TLS != nil
	if s.Endpoint == "" {
		s.Endpoint = s.defaultEndpoint()
	}
	scheme, _, _ := strings.Cut(strings.ToLower(s.Endpoint), "://")
	if s.Protocol == GRPC && scheme != "http" && scheme != "https" {
		if strings.ContainsAny(s.Endpoint, "@ ") {
			return errors.New("not a gRPC target such as http://localhost:4317")
		}
		s.Target = strings.TrimPrefix(s.Endpoint, "//")
		return nil
	}
	u, err := url.Parse(s.Endpoint)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return errors.New("not an http or https URL such as http://localhost:4318")
	}
	s.URL, s.Secure = u, u.Scheme == "https" || s.TLS != nil
	if s.Protocol == GRPC {
		s.Target = u.Host
		return nil
	}
	if s.Secure && u.Scheme == "http" {
		return errors.New("the URL says http, but certificates are set; use https")
	}
	if !s.ExactPath {
		u.RawPath = strings.TrimSuffix(u.EscapedPath(), "/") + "/" + signalPath
		u.Path, _ = url.PathUnescape(u.RawPath) // EscapedPath is well-formed
	}
	s.Target = u.Scheme + "://" + u.Host + u.EscapedPath()
	return nil
}

func (s *Settings) defaultEndpoint() string {
	scheme, port := "http", "4318"
	if s.Secure {
		scheme = "https"
	}
	if s.Protocol == GRPC {
		port = "4317"
	}
	return scheme + "://localhost:" + port
}
