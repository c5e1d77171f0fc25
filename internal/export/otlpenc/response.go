package otlpenc

import (
	"bytes"
	"errors"
	"math"
	"time"

	"github.com/selfperf/selfperf/internal/export/wire"
)

// ParseResponse reads an ExportProfilesServiceResponse. Both results are zero
// if the backend took everything without a warning.
func ParseResponse(b []byte) (rejected uint64, warning string, err error) {
	top, err := parse(b)
	if err != nil {
		return 0, "", err
	}
	partial, err := parse(top[1].Bytes)
	return uint64(max(int64(partial[1].Value), 0)), string(partial[2].Bytes), err
}

// ParseStatus returns the message of a google.rpc.Status, or "" if b is not one.
func ParseStatus(b []byte) string {
	status, _ := parse(b)
	return string(status[2].Bytes)
}

// ParseRetryInfo returns the delay of the google.rpc.RetryInfo among the details of a
// google.rpc.Status, if there is one.
func ParseRetryInfo(status []byte) (delay time.Duration, ok bool) {
	for len(status) > 0 {
		field, whole := wire.First(status)
		if !whole {
			break
		}
		if detail, _ := parse(field.Bytes); field.Number == 3 && bytes.HasSuffix(detail[1].Bytes, []byte("/google.rpc.RetryInfo")) {
			return retryDelay(detail[2].Bytes), true
		}
		status = status[field.Size:]
	}
	return 0, false
}

func retryDelay(retryInfo []byte) time.Duration {
	info, _ := parse(retryInfo)
	delay, _ := parse(info[1].Bytes)
	seconds := min(max(int64(delay[1].Value), 0), math.MaxInt32)
	return time.Duration(seconds)*time.Second + time.Duration(max(int32(delay[2].Value), 0))
}

// fields holds fields 1 to 4 of a message, which are all that we read.
type fields [5]wire.Field

func parse(b []byte) (all fields, err error) {
	for len(b) > 0 {
		f, ok := wire.First(b)
		if !ok {
			return fields{}, errors.New("not a protocol buffer")
		}
		if b = b[f.Size:]; f.Number < len(all) {
			all[f.Number] = f
		}
	}
	return all, nil
}
