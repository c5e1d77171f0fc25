package otlpenc

import (
	"bytes"
	"errors"
	"math"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// ParseResponse reads an ExportProfilesServiceResponse. Both results are zero
// if the backend took everything without a warning.
func ParseResponse(b []byte) (rejected uint64, warning string, err error) {
	top, err := parse(b)
	if err != nil {
		return 0, "", err
	}
	partial, err := parse(top[1].bytes)
	return uint64(max(int64(partial[1].number), 0)), string(partial[2].bytes), err
}

// ParseStatus returns the message of a google.rpc.Status, or "" if b is not one.
func ParseStatus(b []byte) string {
	status, _ := parse(b)
	return string(status[2].bytes)
}

// ParseRetryInfo returns the delay of the google.rpc.RetryInfo among the details of a
// google.rpc.Status, if there is one.
func ParseRetryInfo(status []byte) (delay time.Duration, ok bool) {
	for len(status) > 0 {
		_, _, n := protowire.ConsumeField(status)
		if n < 0 {
			break
		}
		field, _ := parse(status[:n])
		if detail, _ := parse(field[3].bytes); bytes.HasSuffix(detail[1].bytes, []byte("/google.rpc.RetryInfo")) {
			return retryDelay(detail[2].bytes), true
		}
		status = status[n:]
	}
	return 0, false
}

func retryDelay(retryInfo []byte) time.Duration {
	info, _ := parse(retryInfo)
	delay, _ := parse(info[1].bytes)
	seconds := min(max(int64(delay[1].number), 0), math.MaxInt32)
	return time.Duration(seconds)*time.Second + time.Duration(max(int32(delay[2].number), 0))
}

// fields holds fields 1 to 4 of a message, which are all that we read.
type fields [5]struct {
	number uint64
	bytes  []byte
}

func parse(b []byte) (fields, error) {
	var f fields
	for len(b) > 0 {
		field, kind, n := protowire.ConsumeField(b)
		if n < 0 {
			return fields{}, errors.New("not a protocol buffer")
		}
		_, _, tag := protowire.ConsumeTag(b)
		switch {
		case int(field) >= len(f):
		case kind == protowire.VarintType:
			f[field].number, _ = protowire.ConsumeVarint(b[tag:])
		case kind == protowire.BytesType:
			f[field].bytes, _ = protowire.ConsumeBytes(b[tag:])
		}
		b = b[n:]
	}
	return f, nil
}
