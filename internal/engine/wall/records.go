package wall

import (
	"bytes"
	"hash/maphash"
	"slices"

	"github.com/selfperf/selfperf/internal/request/trail"
	"github.com/selfperf/selfperf/internal/sample"
)

const maxSpareRecords = 256

// record is a stack with tags, shared by all goroutines that are in that place.
type record struct {
	frames   []sample.Frame
	tags     sample.Tags // the state is the last
	state    trail.State
	untagged bool

	hash    uint64
	holders int
	sum     sample.Meta // used during a flush
}

// ownTags returns the tags without the state.
func (r *record) ownTags() sample.Tags {
	var room [64]byte
	return r.tags[:len(r.tags)-len(appendState(room[:0], r.state))]
}

// records finds equal records. Its zero value is empty.
type records struct {
	seed   maphash.Seed
	byHash map[uint64]*record
	spare  []*record
}

// hold returns a record with a copy of the arguments, until it is released.
func (rs *records) hold(frames []sample.Frame, tags sample.Tags, state trail.State, untagged bool) *record {
	if rs.byHash == nil {
		rs.seed, rs.byHash = maphash.MakeSeed(), map[uint64]*record{}
	}
	hash := maphash.Bytes(rs.seed, tags) ^ maphash.String(rs.seed, string(state))
	for _, f := range frames {
		hash = (hash ^ f.Addr) * 0x9e3779b97f4a7c15
		hash ^= hash >> 32
	}
	r := rs.byHash[hash]
	if r == nil || r.state != state || r.untagged != untagged || !bytes.Equal(r.ownTags(), tags) || !slices.Equal(r.frames, frames) {
		if n := len(rs.spare); n > 0 {
			r, rs.spare = rs.spare[n-1], rs.spare[:n-1]
		} else {
			r = new(record)
		}
		*r = record{
			frames: append(r.frames[:0], frames...), tags: appendState(append(r.tags[:0], tags...), state),
			state: state, untagged: untagged, hash: hash,
		}
		rs.byHash[hash] = r
	}
	r.holders++
	return r
}

// reframe releases r, and holds the same with other frames.
func (rs *records) reframe(r *record, frames []sample.Frame) *record {
	next := rs.hold(frames, r.ownTags(), r.state, r.untagged)
	rs.release(r)
	return next
}

func (rs *records) release(r *record) {
	if r.holders--; r.holders > 0 {
		return
	}
	if rs.byHash[r.hash] == r {
		delete(rs.byHash, r.hash)
	}
	if len(rs.spare) < maxSpareRecords {
		rs.spare = append(rs.spare, r)
	}
}
