package wall

import (
	"slices"
	"time"

	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/request/trail"
	"github.com/selfperf/selfperf/internal/sample"
)

const (
	maxSearches = 4       // in one inspection
	maxSearched = 1 << 15 // goroutines
	outerWords  = 384     // of a worker's stack, among which it keeps its channel
)

// searchUsers finds who keeps a member waiting on a channel: the users of a pool of database/sql,
// or the workers at the other end.
func (in *inspector) searchUsers(m *member) {
	if in.goroutines.Len() > maxSearched || calls(m.stack.Frames, "net/http.", "golang.org/x/net/", "google.golang.org/grpc") {
		return
	}
	in.goroutines.Look(m.g, m.seen, &in.look)
	var key uint64
	var search func() []trail.Suspect
	if db := receiverOf(&in.look, "database/sql.(*DB).conn"); db != 0 {
		key, search = db, func() []trail.Suspect { return in.poolUsers(db) }
	} else {
		// Of a select's channels, one that is only ever closed, as a context's is, has no workers.
		var channels []uint64
		for channel, carriesValue := range in.goroutines.Channels(m.g) {
			if carriesValue || !calls(m.stack.Frames, "runtime.selectgo") {
				key, channels = trail.Mix(key, channel), append(channels, channel)
			}
		}
		search = func() []trail.Suspect { return in.workers(m, channels) }
	}
	suspects, known := in.found[key]
	if key == 0 || !known && len(in.found) == maxSearches {
		return
	}
	if !known {
		if suspects = search(); in.found == nil {
			in.found = map[uint64][]trail.Suspect{}
		}
		in.found[key] = suspects
	}
	blame(m.watch, m.sighting, suspects)
}

// receiverOf returns the receiver of the innermost call of one of the methods, or 0. Each must
// need it after a call.
func receiverOf(l *goruntime.Look, methods ...string) uint64 {
	for i := range l.Links[:max(l.Depth, 0)] {
		if f, ok := goruntime.FuncAt(l.Links[i].Return - 1); ok && slices.Contains(methods, f.Name()) {
			return l.Receiver(i)
		}
	}
	return 0
}

// others yields each goroutine that lives, but for the reader.
func (in *inspector) others(yield func(uint64, goruntime.Glance) bool) {
	for i := range in.goroutines.Len() {
		g := in.goroutines.At(i)
		if seen := in.goroutines.Glance(g); seen.Status != goruntime.Dead && g != in.goroutines.Self() && !yield(g, seen) {
			return
		}
	}
}

// suspect describes a goroutine as it is now.
func (in *inspector) suspect(g uint64, seen goruntime.Glance, proven bool) trail.Suspect {
	now, s := clock.Monotonic(), trail.Suspect{Proven: proven}
	if seen.Status == goruntime.Running {
		s.Stack = in.Store.Running(seen.ID, now-int64(100*time.Millisecond))
	} else {
		in.goroutines.Look(g, seen, &in.other)
		s.Stack = in.stackOf(&in.other)
	}
	if tags, _ := in.reader.tags(g); len(tags) > 0 {
		s.Tags = in.Store.Shown(tags, now)
	}
	return s
}

// poolUsers returns the goroutines that have a connection of a pool. They are in one of its calls,
// or have an open transaction or rows. For those, database/sql starts a goroutine of its own.
func (in *inspector) poolUsers(db uint64) []trail.Suspect {
	const sql = "database/sql."
	proven := map[uint64]bool{} // by ID; false if it may be another pool
	for g, seen := range in.others {
		l := &in.other
		if in.goroutines.Look(g, seen, l); !slices.ContainsFunc(l.Links[:max(l.Depth, 0)], func(link sample.Link) bool { return isOf(link.Return-1, sql) }) {
			continue
		}
		// The first field of a Tx is its DB, and that of Rows is a connection whose first field is.
		tx, rows := receiverOf(l, sql+"(*Tx).awaitDone"), receiverOf(l, sql+"(*Rows).awaitDone")
		pool := receiverOf(l, sql+"(*DB).query", sql+"(*DB).exec", sql+"(*DB).prepare", sql+"(*DB).begin")
		switch {
		case receiverOf(l, sql+"(*DB).conn", sql+"(*DB).connectionOpener", sql+"(*DB).connectionCleaner") != 0:
		case tx != 0 && goruntime.Follow(tx) == db, rows != 0 && goruntime.Follow(goruntime.Follow(rows)) == db:
			proven[l.Parent] = true
		case tx == 0 && rows == 0 && (pool == db || pool == 0):
			proven[l.ID] = proven[l.ID] || pool == db
		}
	}
	var suspects []trail.Suspect
	for g, seen := range in.others {
		if sure, uses := proven[seen.ID]; uses {
			suspects = append(suspects, in.suspect(g, seen, sure))
		}
	}
	return suspects
}

// workers returns the goroutines that keep one of the channels in their outer frames, and are busy
// with something else. Nothing proves that they will serve it.
func (in *inspector) workers(m *member, channels []uint64) (suspects []trail.Suspect) {
	const mainGoroutine = 1
	root, _, _ := m.watch.Root()
	type worker struct {
		g    uint64
		seen goruntime.Glance
	}
	var found []worker
	parents := map[uint64]bool{mainGoroutine: true, in.goroutines.Parent(root): true}
	for g, seen := range in.others {
		// Those that began as the request did are other clients.
		if _, state := in.reader.state(g, seen); state == trail.Channel || g == m.g || in.goroutines.Entry(g) == in.goroutines.Entry(root) {
			continue
		}
		in.words = in.goroutines.AppendOuterWords(in.words[:0], g, seen, outerWords)
		if slices.ContainsFunc(channels, func(channel uint64) bool { return slices.Contains(in.words, channel) }) {
			found, parents[in.goroutines.Parent(g)] = append(found, worker{g, seen}), true
		}
	}
	for _, w := range found {
		if !parents[w.seen.ID] { // whoever set the workers up has the channel too
			suspects = append(suspects, in.suspect(w.g, w.seen, false))
		}
	}
	return suspects
}
