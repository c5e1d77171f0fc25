package capture

import (
	"cmp"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/selfperf/selfperf/internal/aggregate"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/sample"
)

// RequestIDKey is the tag by which the samples of a capture name their request.
const RequestIDKey = "request_id"

// exportPrefix sets the events of an exported capture apart from the continuous
// profiles, which hold the same samples.
const exportPrefix = "slow_request_"

// Capture is one slow request. It never changes.
type Capture struct {
	ID, TraceID, SpanID, Name string
	Start                     time.Time
	Duration                  time.Duration
	Profiles                  []*model.Profile // cpu, then wall

	bytes int
}

// Waiting returns when the first of the slow requests that [Store.Settle] has
// yet to take ended, or 0 if there is none.
func (st *Store) Waiting() int64 {
	st.mu.Lock()
	defer st.mu.Unlock()
	if len(st.slow) == 0 {
		return 0
	}
	return st.slow[0].end
}

// Settle makes captures of the slow requests that ended by the given time, up to
// which all samples must have passed.
func (st *Store) Settle(passed int64, symbolizer aggregate.Symbolizer) {
	st.settling.Lock()
	defer st.settling.Unlock()
	for {
		w := st.takeSlow(passed)
		if w == nil {
			return
		}
		st.keep(w, w.capture(symbolizer))
	}
}

// takeSlow closes the next slow watch to samples, so that it can be read without the lock.
func (st *Store) takeSlow(passed int64) *Watch {
	st.mu.Lock()
	defer st.mu.Unlock()
	if len(st.slow) == 0 || st.slow[0].end > passed {
		return nil
	}
	w := st.slow[0]
	st.slow = slices.Delete(st.slow, 0, 1)
	delete(st.watches, w.ticket)
	return w
}

func (st *Store) keep(w *Watch, c *Capture) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.forget(w)
	st.stats.Captured++
	st.captures = append(st.captures, c)
	for len(st.captures) > maxCaptures || overweight(st.captures) {
		st.captures = slices.Delete(st.captures, 0, 1)
	}
	st.unsent = append(st.unsent, c)
	slices.SortStableFunc(st.unsent, func(a, b *Capture) int { return cmp.Compare(b.Duration, a.Duration) })
	for len(st.unsent) > maxExported || overweight(st.unsent) {
		st.unsent = slices.Delete(st.unsent, len(st.unsent)-1, len(st.unsent))
	}
}

func overweight(captures []*Capture) bool {
	total := 0
	for _, c := range captures {
		total += c.bytes
	}
	return total > maxCaptureBytes && len(captures) > 1
}

func (w *Watch) capture(symbolizer aggregate.Symbolizer) *Capture {
	c := &Capture{
		ID:       clean(w.request.ID),
		Name:     clean(w.request.Name),
		Start:    time.Now().Add(time.Duration(w.start - clock.Monotonic())),
		Duration: time.Duration(w.end - w.start),
	}
	if w.request.TraceID != [16]byte{} {
		c.TraceID, c.SpanID = hex.EncodeToString(w.request.TraceID[:]), hex.EncodeToString(w.request.SpanID[:])
	}
	c.ID = cmp.Or(c.ID, c.SpanID, w.Label())
	r := cmp.Or(w.recording, new(recording))
	for source, event := range [Other]string{CPU: "cpu", Wall: "wall"} {
		table := aggregate.NewTable(2 * maxRequestBytes)
		var total amount
		var tags sample.Tags
		r.replay(Source(source), func(s *sample.Stack) {
			total.add(amount{s.Count, s.Value})
			tags = c.appendTags(tags[:0], s.Tags)
			s.Tags = tags
			table.Add(s)
		})
		if lost := r.lost[source]; lost != (amount{}) {
			table.Lost(lost.count, lost.value)
		}
		p := table.Cut().Profile(aggregate.Header{
			Event:     event,
			ValueType: model.ValueType{Name: event, Unit: "nanoseconds"},
			Period:    total.value / max(1, total.count),
			Start:     c.Start,
			Monotonic: w.start,
			Duration:  c.Duration,
			Comments:  []string{"slow request " + c.ID + ": " + c.Name},
		}, symbolizer)
		c.Profiles = append(c.Profiles, p)
		c.bytes += weigh(p)
	}
	return c
}

// clean makes a string from a client fit for a profile, and lets go of whatever it was cut from.
func clean(s string) string {
	const mark = "?" // no longer than the byte that it stands for
	return strings.Clone(strings.ToValidUTF8(s[:min(len(s), sample.MaxValueLen)], mark))
}

// appendTags appends own to dst, after the tags that link a sample to the
// request and that own lacks.
func (c *Capture) appendTags(dst, own sample.Tags) sample.Tags {
	if !hasTag(own, RequestIDKey) {
		dst = sample.AppendTag(dst, RequestIDKey, c.ID)
	}
	if c.TraceID != "" && !hasTag(own, model.SpanIDKey) && !hasTag(own, model.TraceIDKey) {
		dst = sample.AppendTag(dst, model.SpanIDKey, c.SpanID)
		dst = sample.AppendTag(dst, model.TraceIDKey, c.TraceID)
	}
	return append(dst, own...)
}

// weigh estimates the memory of a profile, but for the names of functions,
// which it shares with the symbol tables.
func weigh(p *model.Profile) int {
	const perProfile, perSample, perHit, perTag, perLocation, perLine = 512, 88, 32, 64, 40, 64
	n := perProfile
	for i := range p.Samples {
		s := &p.Samples[i]
		n += perSample + 4*len(s.Stack) + perHit*len(s.Hits) + perTag*len(s.Tags)
	}
	for i := range p.Locations {
		n += perLocation + perLine*len(p.Locations[i].Lines)
	}
	return n
}

// Captures returns the captures, newest first.
func (st *Store) Captures() []*Capture {
	st.mu.Lock()
	defer st.mu.Unlock()
	list := slices.Clone(st.captures)
	slices.Reverse(list)
	return list
}

// Cut is called once in each interval. It returns the profiles to export, in
// one group for each capture that was made since the last call. Their events
// are slow_request_cpu and slow_request_wall, so no backend adds them to the
// continuous profiles.
func (st *Store) Cut() [][]*model.Profile {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.expire(clock.Monotonic())
	var groups [][]*model.Profile
	for _, c := range st.unsent {
		var group []*model.Profile
		for _, p := range c.Profiles {
			if len(p.Samples) > 0 {
				renamed := *p
				renamed.Event = exportPrefix + p.Event
				renamed.ValueType.Name = renamed.Event
				group = append(group, &renamed)
			}
		}
		if group != nil {
			groups = append(groups, group)
		}
	}
	st.unsent = nil
	return groups
}
