// Package pprofenc writes a finished profile in pprof's format. The numbers of the fields are
// those of profile.proto.
package pprofenc

import (
	"compress/gzip"
	"io"

	"github.com/selfperf/selfperf/internal/export/wire"
	"github.com/selfperf/selfperf/internal/model"
)

// Write writes p to w, gzipped.
func Write(w io.Writer, p *model.Profile) error {
	zw, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // the level is valid
	e := encoder{to: zw, indexes: map[string]uint64{}, functions: map[model.Line]uint64{}}
	e.text("")
	// pprof picks a sample type by its name, so none may appear twice.
	counted := p.CountType.Name != "" && p.CountType.Name != p.ValueType.Name
	if counted {
		e.add(1, e.valueType(p.CountType))
	}
	e.add(1, e.valueType(p.ValueType))
	e.addSamples(p, counted)
	e.addLocations(p)
	e.add(11, e.valueType(p.ValueType))
	e.out = e.out.Varint(9, uint64(p.Start.UnixNano())).Varint(10, uint64(p.Duration)).Varint(12, uint64(p.Period))
	for _, comment := range p.Comments {
		e.out = e.out.OneofVarint(13, e.text(comment))
	}
	for _, s := range e.strings {
		e.add(6, []byte(s))
	}
	_, _ = zw.Write(e.out)
	return zw.Close() // which repeats the error of any write
}

// encoder passes on what it has written in pieces, so that it never holds a whole profile.
type encoder struct {
	to  io.Writer
	out wire.Message

	strings   []string
	indexes   map[string]uint64     // of strings
	functions map[model.Line]uint64 // their IDs
	mappings  uint64                // so far

	scratch [96]byte // for a message without others inside
}

func (e *encoder) add(field int, m wire.Message) {
	if e.out = e.out.Bytes(field, m); len(e.out) > 32<<10 {
		_, _ = e.to.Write(e.out)
		e.out = e.out[:0]
	}
}

// small returns an empty message that is valid until the next call.
func (e *encoder) small() wire.Message { return e.scratch[:0] }

//go:noinline
func (e *encoder) text(s string) uint64 {
	index, ok := e.indexes[s]
	if !ok {
		index = uint64(len(e.strings))
		e.indexes[s], e.strings = index, append(e.strings, s)
	}
	return index
}

func (e *encoder) valueType(t model.ValueType) wire.Message {
	return e.small().Varint(1, e.text(t.Name)).Varint(2, e.text(t.Unit))
}

func (e *encoder) addSamples(p *model.Profile, counted bool) {
	var m wire.Message
	var list []byte
	for i := range p.Samples {
		s := &p.Samples[i]
		list = list[:0]
		for _, index := range s.Stack {
			list = wire.Append(list, uint64(index)+1)
		}
		if m = m[:0].Packed(1, list); counted {
			m = m.OneofVarint(2, uint64(s.Count))
		}
		m = m.OneofVarint(2, uint64(s.Value))
		for _, tag := range s.Tags {
			m = m.Bytes(3, e.small().Varint(1, e.text(tag.Key)).Varint(2, e.text(tag.Value)))
		}
		e.add(2, m)
	}
}

func (e *encoder) addLocations(p *model.Profile) {
	mappings := e.addMappings(p)
	var m wire.Message
	for i, l := range p.Locations {
		m = m[:0].Varint(1, uint64(i+1)).Varint(2, mappings.of(l)).Varint(3, l.Addr)
		for _, line := range l.Lines {
			id := e.function(line)
			m = m.Bytes(4, e.small().Varint(1, id).Varint(2, uint64(line.Line)))
		}
		e.add(4, m)
	}
}

func (e *encoder) function(f model.Line) uint64 {
	f.Line = 0
	id := e.functions[f]
	if id == 0 {
		id = uint64(len(e.functions) + 1)
		e.functions[f] = id
		e.add(5, e.small().Varint(1, id).Varint(2, e.text(f.Function)).Varint(3, e.text(f.SystemName)).
			Varint(4, e.text(f.File)).Varint(5, uint64(f.StartLine)))
	}
	return id
}
