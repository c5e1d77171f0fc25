//go:build !linux

package poller

import "time"

// Poller waits for the clock or a call of Wake.
type Poller struct{ wake chan struct{} }

// New returns a poller.
func New() (*Poller, error) { return &Poller{wake: make(chan struct{}, 1)}, nil }

// Wake runs the work soon. Any goroutine may call it.
func (p *Poller) Wake() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// Run calls work at once, and again after each wake-up or the time that it last
// returned, until that is negative.
func (p *Poller) Run(work func() time.Duration) error {
	for wait := work(); wait >= 0; wait = work() {
		select {
		case <-p.wake:
		case <-time.After(wait):
		}
	}
	return nil
}

// Close does nothing.
func (*Poller) Close() {}
