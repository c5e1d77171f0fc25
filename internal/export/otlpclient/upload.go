package otlpclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/selfperf/selfperf/internal/export"
	"github.com/selfperf/selfperf/internal/export/otlpenc"
)

const (
	// A request is given up once the backend has refused it this often, each time after taking
	// another. One that refuses half of all requests at random then loses 1 in 500.
	mostStrikes = 8
	// A refused request of more than this is halved, in case it is more than a rate limit
	// ever lets through at once.
	smallRequest = 64 << 10
)

// upload is what is left to send of one batch.
type upload struct {
	*client
	todo    []*request
	limit   int // falls when the backend finds a request too large
	partial export.Partial
	lost    error // the first request that was given up
}

type request struct {
	otlpenc.Request
	body    []byte // encoded once, however often it is tried
	weight  int
	refused bool
	strikes int
	others  int64 // how many requests had been accepted when it was last refused
}

// run is an [export.Attempt]. A request that fails for good takes no other with it.
func (u *upload) run(ctx context.Context) error {
	progressed := false
	for len(u.todo) > 0 {
		if u.closed.Load() {
			return errors.New("the OTLP exporter is shut down")
		}
		r := u.todo[0]
		if r.body == nil {
			r.body, r.weight = r.Encode()
		}
		if r.weight > u.limit && u.split() {
			continue
		}
		failure := u.send(ctx, r.body)
		if failure != nil && failure.Kind == TooLarge {
			if u.limit = r.weight * 3 / 4; u.split() {
				continue
			}
		}
		switch {
		case failure == nil:
			progressed = true
		case failure.Kind == Permanent || failure.Kind == TooLarge || failure.Kind == Refused && u.strike(r):
			u.lost = cmp.Or(u.lost, u.explain(failure))
		default:
			t := &export.Transient{Err: u.explain(failure), After: failure.After, Unreachable: failure.Kind == Unreachable, Progressed: progressed}
			if failure.Kind == Refused {
				t.RefusedBytes = u.stepBack()
			}
			return t
		}
		u.todo = u.todo[1:]
	}
	if u.lost == nil && u.partial != (export.Partial{}) {
		return &u.partial
	}
	return u.lost
}

// strike notes a refusal, and reports whether the fault must lie with the request.
func (u *upload) strike(r *request) bool {
	accepted := u.accepted.Load()
	if r.refused && accepted != r.others {
		r.strikes++
	}
	r.refused, r.others = true, accepted
	return r.strikes == mostStrikes
}

// stepBack lets the other requests go before the first, and returns about how much memory they
// all hold. Each keeps its profile, which is a few times its weight.
func (u *upload) stepBack() (bytes int) {
	r, n := u.todo[0], 1
	if r.strikes > 0 && r.weight > smallRequest && u.split() {
		n = 2
	}
	u.todo = slices.Concat(u.todo[n:], u.todo[:n])
	return 4 * r.weight * len(u.todo)
}

// split puts the halves of the first request in its place, if it has halves.
func (u *upload) split() bool {
	first, second, ok := u.todo[0].Split()
	if ok {
		u.todo = append([]*request{{Request: first}, {Request: second}}, u.todo[1:]...)
	}
	return ok
}

func (u *upload) send(ctx context.Context, body []byte) *Failure {
	if body == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, u.settings.Timeout)
	defer cancel()
	answer, failure := u.transport.Send(ctx, body)
	if failure != nil {
		failure.cause = context.Cause(ctx)
		return failure
	}
	rejected, warning, err := otlpenc.ParseResponse(answer)
	if err != nil {
		return &Failure{Kind: Permanent, Summary: "the backend's answer is " + err.Error()}
	}
	u.accepted.Add(1)
	u.partial.Rejected += rejected
	if warning != "" {
		u.partial.Message = u.secrets.hide(warning)
	}
	return nil
}

// explain makes an error that is safe to log.
func (u *upload) explain(f *Failure) error {
	if f.cause != nil {
		return fmt.Errorf("%s: %w", f.Summary, f.cause)
	}
	if detail := u.secrets.hide(f.Detail); detail != "" {
		return fmt.Errorf("%s: %s", f.Summary, detail)
	}
	return errors.New(f.Summary)
}
