// Package export is what this module's exporters and the queue that drives them share. The
// packages beneath it are that queue, and the encoders and clients.
package export

import (
	"fmt"
	"time"
)

// DefaultTimeout bounds one attempt to export, and a flush. It is OTLP's default.
const DefaultTimeout = 10 * time.Second

// Traits is what this module's own exporters say of themselves, through a
// method of that name.
type Traits struct {
	Name    string // without secrets
	Timeout time.Duration
	Local   bool // it writes files, and is waited for even if the context is done
	Joins   bool // it takes a batch with several profiles of one event
}

// Transient is the error of an attempt that is worth another.
type Transient struct {
	Err error
	// After is how long the backend asked to be left alone.
	After time.Duration
	// Unreachable says that no connection could be made.
	Unreachable bool
	// RefusedBytes is above 0 if the backend turned the request down, and so might take
	// others. It is the memory that the unsent rest of the batch holds.
	RefusedBytes int
	// Progressed says that a part of the batch arrived, so that backoff can start anew.
	Progressed bool
}

func (t *Transient) Error() string { return t.Err.Error() }
func (t *Transient) Unwrap() error { return t.Err }

// Partial is the error of an export that the backend took, but not whole or
// not without a warning.
type Partial struct {
	Rejected uint64 // profiles
	Message  string
}

func (p *Partial) Error() string {
	return fmt.Sprintf("the backend took the export, but rejected %d profiles: %s", p.Rejected, p.Message)
}
