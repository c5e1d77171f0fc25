package pprofenc

import (
	"github.com/selfperf/selfperf/internal/export/wire"
	"github.com/selfperf/selfperf/internal/model"
)

const pageSize = 4096

// mappings has a pair of IDs for each mapping of a profile.
//
// pprof decides for a whole mapping whether to look up names, and then replaces
// all that it finds. So a mapping with both named and unnamed addresses is
// written twice: once marked as finished, and once open to pprof's lookup.
type mappings []struct{ named, unnamed uint64 }

func (ms mappings) of(l model.Location) uint64 {
	switch {
	case l.Mapping == model.NoMapping:
		return 0
	case l.Named():
		return ms[l.Mapping].named
	}
	return ms[l.Mapping].unnamed
}

// usage is what the locations of a profile need of one mapping.
type usage struct {
	named, unnamed, lines bool
	lastUnnamed           uint64
}

func usages(p *model.Profile) []usage {
	all := make([]usage, len(p.Mappings))
	for _, l := range p.Locations {
		if l.Mapping == model.NoMapping {
			continue
		}
		if u := &all[l.Mapping]; l.Named() {
			u.named, u.lines = true, u.lines || l.Lines[0].Line > 0
		} else {
			u.unnamed, u.lastUnnamed = true, max(u.lastUnnamed, l.Addr)
		}
	}
	return all
}

func (e *encoder) addMappings(p *model.Profile) mappings {
	ms := make(mappings, len(p.Mappings))
	for i, u := range usages(p) {
		m := p.Mappings[i]
		if u.named || !u.unnamed {
			ms[i].named = e.addMapping(&m, true, u.lines)
			// When pprof merges files it joins mappings of equal size, so the
			// open twin ends with the page of its last address.
			if end := u.lastUnnamed | (pageSize - 1); end < m.Limit {
				m.Limit = end + 1
			}
		}
		if u.unnamed {
			ms[i].unnamed = e.addMapping(&m, false, false)
		}
	}
	return ms
}

func (e *encoder) addMapping(m *model.Mapping, hasFunctions, hasLines bool) (id uint64) {
	e.mappings++
	lines := wire.Bool(hasLines)
	e.add(3, e.small().Varint(1, e.mappings).Varint(2, m.Start).Varint(3, m.Limit).Varint(4, m.Offset).
		Varint(5, e.text(m.File)).Varint(6, e.text(m.BuildID)).
		Varint(7, wire.Bool(hasFunctions)).Varint(8, lines).Varint(9, lines).Varint(10, lines))
	return e.mappings
}
