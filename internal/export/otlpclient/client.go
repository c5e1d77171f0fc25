// Package otlpclient is the OTLP exporter: it cuts a batch into requests that
// fit, sends them through a [Transport], and sorts out what came of each.
package otlpclient

import (
	"context"
	"sync/atomic"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/internal/export"
	"github.com/selfperf/selfperf/internal/export/otlpenc"
	"github.com/selfperf/selfperf/internal/export/otlpenv"
	"github.com/selfperf/selfperf/internal/model"
)

// New returns an exporter that sends through the given transport.
func New(s otlpenv.Settings, t Transport) exporter.Exporter {
	return &client{settings: s, secrets: secretsOf(s), transport: t}
}

type client struct {
	settings  otlpenv.Settings
	secrets   secrets
	transport Transport
	closed    atomic.Bool
	accepted  atomic.Int64 // requests
	slow      atomic.Bool  // the backend took long over the last, and accepted it
}

func (c *client) Traits() export.Traits {
	name := "otlp " + c.settings.Target
	if c.settings.Protocol == otlpenv.GRPC {
		name = "otlp/grpc " + c.settings.Target
	}
	return export.Traits{Name: name, Timeout: c.settings.Timeout, Joins: true}
}

func (c *client) Export(ctx context.Context, batch *exporter.Batch) error {
	u := &upload{client: c, limit: c.settings.MaxRequest}
	for _, r := range otlpenc.NewRequests(model.Open((*model.Sealed)(batch)), c.settings.Encoding, u.limit) {
		u.todo = append(u.todo, &request{Request: r})
	}
	return export.Retry(ctx, export.Key{Exporter: c, Batch: batch}, u.run)
}

func (c *client) Shutdown(context.Context) error {
	c.closed.Store(true)
	return c.transport.Close()
}
