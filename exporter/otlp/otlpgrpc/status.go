package otlpgrpc

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/selfperf/selfperf/internal/export/otlpclient"
	"github.com/selfperf/selfperf/internal/export/otlpenc"
)

// codes are gRPC's status codes, by number.
var codes = [...]string{
	"OK", "Canceled", "Unknown", "InvalidArgument", "DeadlineExceeded", "NotFound", "AlreadyExists", "PermissionDenied",
	"ResourceExhausted", "FailedPrecondition", "Aborted", "OutOfRange", "Unimplemented", "Internal", "Unavailable",
	"DataLoss", "Unauthenticated",
}

// judge returns nil if the call has succeeded.
func judge(resp *http.Response) *otlpclient.Failure {
	status := resp.Trailer
	if status.Get("Grpc-Status") == "" {
		status = resp.Header // a failure without a body has no trailers
	}
	number, err := strconv.ParseUint(status.Get("Grpc-Status"), 10, 32)
	if err != nil {
		return judgeWithoutStatus(resp)
	}
	code := "Unknown"
	if number < uint64(len(codes)) {
		code = codes[number]
	}
	f := &otlpclient.Failure{Summary: "the call ended with " + code, Detail: status.Get("Grpc-Message")}
	if message, err := url.PathUnescape(f.Detail); err == nil {
		f.Detail = message
	}
	details, _ := base64.RawStdEncoding.DecodeString(strings.TrimRight(status.Get("Grpc-Status-Details-Bin"), "="))
	var throttled bool
	f.After, throttled = otlpenc.ParseRetryInfo(details)
	switch code {
	case "OK":
		return nil
	case "Canceled", "DeadlineExceeded", "Aborted", "OutOfRange", "Unavailable", "DataLoss":
		f.Kind = otlpclient.Refused
	case "ResourceExhausted":
		// Pyroscope tells of its rate limit only in words.
		if f.Kind = otlpclient.TooLarge; throttled || strings.Contains(f.Detail, "rate limit") {
			f.Kind = otlpclient.Refused
		}
	}
	return f
}

// judgeWithoutStatus is for the answer of a proxy, or one that broke off.
func judgeWithoutStatus(resp *http.Response) *otlpclient.Failure {
	f := &otlpclient.Failure{Summary: fmt.Sprintf("the backend answered %d %s, and no gRPC status", resp.StatusCode, http.StatusText(resp.StatusCode))}
	switch resp.StatusCode {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		f.Kind = otlpclient.Refused
	case http.StatusOK:
		if strings.HasPrefix(resp.Header.Get("Content-Type"), "application/grpc") {
			f.Kind = otlpclient.Unanswered
		}
	}
	return f
}
