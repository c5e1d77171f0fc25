package profiler

import (
	"context"

	"go.opentelemetry.io/otel/attribute"

	"github.com/selfperf/selfperf/internal/request/labels"
	"github.com/selfperf/selfperf/internal/request/tagframes"
)

// Do calls f with tags on the calling goroutine and on those that f starts.
//
// Tags are pprof labels. As with [runtime/pprof.Do], f runs under the labels of
// ctx and the given tags, of which the last with a key counts, and its context
// has them too. Afterwards, also after a panic, the goroutine has the labels that
// it had before. Values other than strings are written out as text.
//
// Inside a request, a goroutine that f starts and that outlives both f and the request has the
// tags as started_by.KEY from then on.
//
// Do works whether or not a profiler runs.
func Do(ctx context.Context, f func(context.Context), tags ...attribute.KeyValue) {
	var room [5]labels.Label
	ctx, saved := runningLedger().Do(orBackground(ctx), appendTags(room[:0], tags))
	defer saved.Restore()
	if tagframes.On() {
		tagframes.Call(ctx, f)
		return
	}
	f(ctx)
}

func appendTags(dst []labels.Label, tags []attribute.KeyValue) []labels.Label {
	for i := range tags {
		dst = append(dst, labels.Label{Key: string(tags[i].Key), Value: text(&tags[i].Value)})
	}
	return dst
}

// text spares a string the call of Emit, which copies the whole value.
func text(v *attribute.Value) string {
	if v.Type() == attribute.STRING {
		return v.AsString()
	}
	return v.Emit()
}
