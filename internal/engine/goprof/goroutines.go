package goprof

import (
	"bytes"
	"errors"
	"fmt"
	"runtime/metrics"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/sample"
)

// goroutines is the source of goroutine.
type goroutines struct{}

func (goroutines) read(s *stream) error {
	// Goroutines that were started together mostly follow each other.
	var pcs []uintptr
	var labels *goruntime.LabelSet
	var alike int64
	emit := func() {
		if alike == 0 {
			return
		}
		stack, _ := s.decoder.decode(pcs, false)
		stack.Meta = sample.Meta{Count: alike, Value: alike, Tags: stack.Tags[:0]}
		for i, label := range labels.Checked(nil).Pairs() {
			if i == sample.MaxTags {
				stack.Tags = sample.AppendMore(stack.Tags)
				break
			}
			stack.Tags = sample.AppendTag(stack.Tags, label.Key, label.Value)
		}
		s.sink.Stack(stack)
	}
	whole := goruntime.EachGoroutine(func(stack []uintptr, set *goruntime.LabelSet) {
		if set != labels || !slices.Equal(stack, pcs) {
			emit()
			pcs, labels, alike = stack, set, 0
		}
		alike++
	})
	emit()
	return shortUnless(whole)
}

func (goroutines) describe(info *engine.Info) { info.Tags = true }
func (goroutines) stop()                      {}

// leaks is the source of goroutineleak. The runtime finds them in a garbage collection of their
// own, and gives them only as an encoded profile.
type leaks struct {
	profile *pprof.Profile
	cost    time.Duration // of those collections
}

func openLeaks() (source, error) {
	if p := pprof.Lookup("goroutineleak"); p != nil {
		return &leaks{profile: p}, nil
	}
	return nil, errors.New("the runtime has no goroutineleak profile: it needs Go 1.27, or Go 1.26 with GOEXPERIMENT=goroutineleakprofile")
}

func collectorTime() time.Duration {
	sample := []metrics.Sample{{Name: "/cpu/classes/gc/total:cpu-seconds"}}
	metrics.Read(sample)
	return time.Duration(sample[0].Value.Float64() * float64(time.Second))
}

func (l *leaks) read(s *stream) error {
	var data bytes.Buffer
	before := collectorTime()
	err := l.profile.WriteTo(&data, 0)
	if l.cost += collectorTime() - before; err != nil {
		return fmt.Errorf("writing the runtime's goroutineleak profile: %w", err)
	}
	p, err := parse(data.Bytes())
	if err != nil {
		return fmt.Errorf("reading the runtime's goroutineleak profile: %w", err)
	}
	c := newConverter(goruntime.StackDepth())
	for _, one := range p.Sample {
		s.sink.Stack(c.convert(one, one.Value[0], one.Value[0]))
	}
	return nil
}

func (l *leaks) describe(info *engine.Info) { info.Tags, info.Cost = true, l.cost }
func (*leaks) stop()                        {}
