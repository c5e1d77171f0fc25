package otlpclient

import (
	"context"
	"encoding/base64"
	"strings"
	"time"

	"github.com/selfperf/selfperf/internal/export/otlpenc"
	"github.com/selfperf/selfperf/internal/export/otlpenv"
)

// Transport carries encoded requests by one protocol.
type Transport interface {
	// Send makes one attempt, and returns the encoded answer.
	Send(ctx context.Context, request []byte) ([]byte, *Failure)
	// Close ends all connections and their goroutines.
	Close() error
}

// Kind says what to do about a [Failure].
type Kind int

// The kinds of failure.
const (
	Permanent   Kind = iota // give up
	Refused                 // try again later
	Unanswered              // the same, but the backend did not say so
	Unreachable             // the same, and no connection could be made
	TooLarge                // send less at once
)

// Failure is an attempt that did not succeed.
type Failure struct {
	Kind    Kind
	After   time.Duration // how long the backend asked to be left alone
	Summary string        // in our own words
	Detail  string        // in anyone's, so it may repeat a secret

	cause error // of the attempt's context
}

// UserAgent is how requests name their sender.
func UserAgent() string {
	return strings.TrimSuffix(otlpenc.ScopeName+"/"+otlpenc.Version(), "/")
}

// Headers returns what goes with each request, with names in lower case.
func Headers(s otlpenv.Settings) map[string]string {
	all := map[string]string{}
	if s.URL != nil && s.URL.User != nil {
		password, _ := s.URL.User.Password()
		all["authorization"] = "Basic " + base64.StdEncoding.EncodeToString([]byte(s.URL.User.Username()+":"+password))
	}
	for key, value := range s.Headers {
		all[strings.ToLower(key)] = value
	}
	all[versionHeader] = "1"
	return all
}

// versionHeader names the revision of a signal that is still in development.
const versionHeader = "otlp-profiles-development-version"
