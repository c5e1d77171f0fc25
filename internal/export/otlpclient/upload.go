package otlpclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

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

	// Pyroscope answers only once it has stored a request, which takes half a second or more. A
	// backend that was slow to accept the last one gets several at once, within its usual burst.
	slowAnswer            = 50 * time.Millisecond
	mostAtOnce, mostBytes = 16, 1 << 20
)

// upload is what is left to send of one batch.
type upload struct {
	*client
	todo    []*request
	mu      sync.Mutex // covers partial, while several requests are sent
	limit   int        // falls when the backend finds a request too large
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

// encode returns the weight.
func (r *request) encode() int {
	if r.body == nil {
		r.body, r.weight = r.Encode()
	}
	return r.weight
}

// run is an [export.Attempt]. A request that fails for good takes no other with it.
func (u *upload) run(ctx context.Context) error {
	progressed := false
	for len(u.todo) > 0 {
		if u.closed.Load() {
			return errors.New("the OTLP exporter is shut down")
		}
		if u.todo[0].encode() > u.limit && u.split() {
			continue
		}
		left := len(u.todo)
		failure := u.sendSome(ctx)
		if progressed = progressed || len(u.todo) < left; failure == nil {
			continue
		}
		r := u.todo[0]
		if failure.Kind == TooLarge {
			if u.limit = r.weight * 3 / 4; u.split() {
				continue
			}
		}
		if failure.Kind != Permanent && failure.Kind != TooLarge && (failure.Kind != Refused || !u.strike(r)) {
			t := &export.Transient{Err: u.explain(failure), After: failure.After, Unreachable: failure.Kind == Unreachable, Progressed: progressed}
			if failure.Kind == Refused {
				t.RefusedBytes = u.stepBack()
			}
			return t
		}
		u.lost = cmp.Or(u.lost, u.explain(failure))
		u.todo = u.todo[1:]
	}
	if u.lost == nil && u.partial != (export.Partial{}) {
		return &u.partial
	}
	return u.lost
}

// sendSome sends the first request, and perhaps some that follow. It takes those that arrive off
// the list, and returns the failure of the first that is left of them.
func (u *upload) sendSome(ctx context.Context) *Failure {
	n := 1
	for bytes := u.todo[0].weight; u.slow.Load() && n < min(mostAtOnce, len(u.todo)); n++ {
		weight := u.todo[n].encode()
		if bytes += weight; bytes > mostBytes || weight > u.limit {
			break
		}
	}
	began, failures := time.Now(), make([]*Failure, n)
	var others sync.WaitGroup
	for i := 1; i < n; i++ {
		others.Go(func() {
			// The program's own HTTP client may panic. It will again when this one is the first.
			defer func() { _ = recover() }()
			failures[i] = &Failure{Kind: Unanswered, Summary: "the HTTP client panicked"}
			failures[i] = u.send(ctx, u.todo[i].body)
		})
	}
	u.slow.Store(false)
	failures[0] = u.send(ctx, u.todo[0].body)
	others.Wait()
	for i, failure := range slices.Backward(failures) {
		if failure == nil {
			u.todo = slices.Delete(u.todo, i, i+1)
		}
	}
	first := cmp.Or(failures...)
	u.slow.Store(first == nil && time.Since(began) > slowAnswer)
	return first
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
//
//go:noinline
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
	u.mu.Lock()
	defer u.mu.Unlock()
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
