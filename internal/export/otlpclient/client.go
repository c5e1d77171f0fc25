// Package otlpclient is the OTLP exporter: it cuts a batch into requests that
// fit, sends them through a [Transport], and sorts out what came of each.
package otlpclient

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/internal/export/otlpenc"
	"github.com/selfperf/selfperf/internal/export/otlpenv"
	"github.com/selfperf/selfperf/internal/export/queue"
	"github.com/selfperf/selfperf/internal/model"
)

// Default returns the exporter that the environment asks for, or nil if it asks
// for none.
func Default() (exporter.Exporter, error) {
	if wanted, err := otlpenv.Wanted(); !wanted {
		return nil, err
	}
	return New(otlpenv.Options{})
}

// New returns an exporter. It connects at the first export.
func New(o otlpenv.Options) (exporter.Exporter, error) {
	s, err := otlpenv.Resolve(o)
	if err != nil {
		return nil, err
	}
	c := &client{settings: s, secrets: secretsOf(s)}
	if s.Protocol == otlpenv.HTTP {
		c.transport = newHTTP(s)
		return c, nil
	}
	if newGRPC == nil {
		return nil, errors.New(`OTLP over gRPC is not linked into this program: ` +
			`add import _ "github.com/selfperf/selfperf/exporter/otlp/otlpgrpc", ` +
			`or set OTEL_EXPORTER_OTLP_PROFILES_PROTOCOL=http/protobuf`)
	}
	c.transport = newGRPC(s)
	return c, nil
}

type client struct {
	settings  otlpenv.Settings
	secrets   secrets
	transport Transport
	closed    atomic.Bool
}

func (c *client) Traits() queue.Traits {
	name := "otlp " + c.settings.Target
	if c.settings.Protocol == otlpenv.GRPC {
		name = "otlp/grpc " + c.settings.Target
	}
	return queue.Traits{Name: name, Timeout: c.settings.Timeout}
}

func (c *client) Export(ctx context.Context, batch *exporter.Batch) error {
	request := otlpenc.NewRequest(model.Open((*model.Sealed)(batch)), c.settings.Encoding)
	u := &upload{client: c, limit: c.settings.MaxRequest, todo: []otlpenc.Request{request}}
	return queue.Retry(ctx, u.run)
}

func (c *client) Shutdown(context.Context) error {
	c.closed.Store(true)
	return c.transport.Close()
}

// upload is what is left to send of one batch.
type upload struct {
	*client
	todo    []otlpenc.Request
	body    []byte // todo[0], encoded once however often it is tried
	limit   int    // falls when the backend finds a request too large
	partial queue.Partial
}

func (u *upload) run(ctx context.Context) error {
	for len(u.todo) > 0 {
		if u.closed.Load() {
			return errors.New("the OTLP exporter is shut down")
		}
		if u.body == nil {
			u.body = u.todo[0].Encode()
		}
		if len(u.body) > u.limit && u.split() {
			continue
		}
		failure := u.send(ctx)
		switch {
		case failure == nil:
			u.todo, u.body = u.todo[1:], nil
		case failure.Kind == TooLarge:
			u.limit = len(u.body) * 3 / 4
			if !u.split() {
				return u.explain(failure)
			}
		case failure.Kind == Permanent:
			return u.explain(failure)
		default:
			return &queue.Transient{
				Err: u.explain(failure), After: failure.After, Unreachable: failure.Kind == Unreachable, Resume: u.run,
			}
		}
	}
	if u.partial != (queue.Partial{}) {
		return &u.partial
	}
	return nil
}

// split puts the halves of the first request in its place, if it has halves.
func (u *upload) split() bool {
	first, second, ok := u.todo[0].Split()
	if ok {
		u.todo, u.body = append([]otlpenc.Request{first, second}, u.todo[1:]...), nil
	}
	return ok
}

func (u *upload) send(ctx context.Context) *Failure {
	if u.body == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, u.settings.Timeout)
	defer cancel()
	answer, failure := u.transport.Send(ctx, u.body)
	if failure != nil {
		failure.cause = context.Cause(ctx)
		return failure
	}
	rejected, warning, err := otlpenc.ParseResponse(answer)
	if err != nil {
		return &Failure{Kind: Permanent, Summary: "the backend's answer is " + err.Error()}
	}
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
