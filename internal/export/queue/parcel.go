package queue

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"fmt"
	"io"
	"time"

	"go.opentelemetry.io/otel/sdk/resource"

	"github.com/selfperf/selfperf/internal/model"
)

// parcel is a batch in a queue. One that has to wait is packed, to a small part
// of its size and free of pointers, so that an outage costs the host little
// memory and its garbage collector no work.
type parcel struct {
	made  time.Time
	batch *model.Batch // if it is not packed

	data     []byte
	resource *resource.Resource
}

func pack(b *model.Batch) parcel {
	c := coder{index: map[string]int{}}
	c.profiles(&b.Profiles)
	// The level is valid, and a bytes.Buffer takes every write.
	var out bytes.Buffer
	zw, _ := flate.NewWriter(&out, flate.BestSpeed)
	_, _ = zw.Write(c.buf)
	_ = zw.Close()
	return parcel{made: time.Now(), data: bytes.Clone(out.Bytes()), resource: b.Resource}
}

func (p parcel) unpack() (*model.Batch, error) {
	if p.batch != nil {
		return p.batch, nil
	}
	buf, err := io.ReadAll(flate.NewReader(bytes.NewReader(p.data)))
	if err != nil {
		return nil, fmt.Errorf("unpacking a queued batch: %w", err)
	}
	b := &model.Batch{Resource: p.resource}
	(&coder{reading: true, buf: buf}).profiles(&b.Profiles)
	return b, nil
}

// coder walks a batch and either writes each field to buf or reads it from
// there, so the two directions cannot disagree. It reads only what it wrote,
// and stores nothing into a batch that it writes.
type coder struct {
	reading bool
	buf     []byte
	index   map[string]int // of the strings written so far
	strings []string       // those read so far
}

func (c *coder) profiles(all *[]*model.Profile) {
	list(c, all, func(p **model.Profile) {
		if c.reading {
			*p = &model.Profile{}
		}
		c.header(*p)
		list(c, &(*p).Samples, c.sample)
		list(c, &(*p).Locations, c.location)
		list(c, &(*p).Mappings, c.mapping)
		c.threads(&(*p).Threads)
	})
}

func (c *coder) header(p *model.Profile) {
	c.text(&p.Event, &p.CountType.Name, &p.CountType.Unit, &p.ValueType.Name, &p.ValueType.Unit)
	start := p.Start.UnixNano()
	number(c, &p.Period, &start)
	if c.reading {
		p.Start = time.Unix(0, start)
	}
	number(c, &p.Duration)
	list(c, &p.Comments, func(s *string) { c.text(s) })
}

func (c *coder) sample(s *model.Sample) {
	list(c, &s.Stack, func(i *int32) { number(c, i) })
	list(c, &s.Tags, func(t *model.Tag) { c.text(&t.Key, &t.Value) })
	number(c, &s.Count, &s.Value)
	list(c, &s.Hits, func(h *model.Hit) {
		number(c, &h.Offset)
		number(c, &h.Value)
		number(c, &h.Goroutine)
		number(c, &h.TID)
	})
}

func (c *coder) location(l *model.Location) {
	number(c, &l.Type)
	number(c, &l.Mapping)
	number(c, &l.Addr)
	list(c, &l.Lines, func(line *model.Line) {
		c.text(&line.Function, &line.SystemName, &line.File)
		number(c, &line.Line, &line.StartLine)
	})
}

func (c *coder) mapping(m *model.Mapping) {
	number(c, &m.Start, &m.Limit, &m.Offset)
	c.text(&m.File, &m.BuildID, &m.GoBuildID, &m.HTLHash)
}

func (c *coder) threads(names *map[int32]string) {
	type thread struct {
		id   int32
		name string
	}
	var all []thread
	for id, name := range *names {
		all = append(all, thread{id, name})
	}
	list(c, &all, func(t *thread) {
		number(c, &t.id)
		c.text(&t.name)
	})
	if c.reading && len(all) > 0 {
		*names = make(map[int32]string, len(all))
		for _, t := range all {
			(*names)[t.id] = t.name
		}
	}
}

// text codes each string as its number, and its bytes when it first appears.
func (c *coder) text(fields ...*string) {
	for _, s := range fields {
		if c.reading {
			*s = c.readText()
		} else {
			c.writeText(*s)
		}
	}
}

func (c *coder) writeText(s string) {
	i, n := c.index[s], len(s)
	if number(c, &i); i == 0 {
		c.index[s] = len(c.index) + 1
		number(c, &n)
		c.buf = append(c.buf, s...)
	}
}

func (c *coder) readText() string {
	var i, n int
	if number(c, &i); i > 0 {
		return c.strings[i-1]
	}
	number(c, &n)
	s := string(c.buf[:n])
	c.buf, c.strings = c.buf[n:], append(c.strings, s)
	return s
}

func number[T ~int | ~int32 | ~int64 | ~uint8 | ~uint64](c *coder, fields ...*T) {
	for _, v := range fields {
		if c.reading {
			x, n := binary.Uvarint(c.buf)
			*v, c.buf = T(x), c.buf[n:]
		} else {
			c.buf = binary.AppendUvarint(c.buf, uint64(*v))
		}
	}
}

func list[T any](c *coder, items *[]T, each func(*T)) {
	n := len(*items)
	if number(c, &n); c.reading && n > 0 {
		*items = make([]T, n)
	}
	for i := range *items {
		each(&(*items)[i])
	}
}
