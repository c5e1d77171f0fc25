package capture

import (
	"encoding/hex"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/request/labels"
	"github.com/selfperf/selfperf/internal/sample"
)

const maxFates = 8192

// outcome is why a slow request has no capture.
type outcome uint8

const (
	notCaptured outcome = iota
	replaced
)

// fate is the small record of a slow request.
type fate struct {
	ids        [4]uint64 // hashes of its key, ID, trace ID and span ID; 0 for none
	start, end int64
	route      *route
	outcome    outcome
}

var idSeed = maphash.MakeSeed()

func fateOf(w *Watch, r *route) fate {
	f := fate{start: w.start, end: w.Ended(), route: r}
	if w.ticket != 0 {
		f.ids[0] = maphash.Comparable(idSeed, w.ticket)
	}
	if id := w.request.ID; id != "" {
		f.ids[1] = maphash.String(idSeed, id[:min(len(id), sample.MaxValueLen)])
	}
	if w.request.TraceID != [16]byte{} {
		f.ids[2], f.ids[3] = maphash.Bytes(idSeed, w.request.TraceID[:]), maphash.Bytes(idSeed, w.request.SpanID[:])
	}
	return f
}

// hashesOf returns what an ID would be in each place of a [fate].
func hashesOf(id string) (ids [4]uint64) {
	ids[1] = maphash.String(idSeed, id[:min(len(id), sample.MaxValueLen)])
	if raw, err := hex.DecodeString(id); err == nil {
		ids[0] = maphash.Comparable(idSeed, labels.ParseTicket([]byte(id)))
		ids[2] = maphash.Bytes(idSeed, raw)
		ids[3] = ids[2]
	}
	return ids
}

func (f *fate) has(ids [4]uint64) bool {
	for i, id := range f.ids {
		if id != 0 && id == ids[i] {
			return true
		}
	}
	return false
}

// fates is a ring of the latest.
type fates struct {
	ring      []fate
	next      int
	forgotten int64
}

func (fs *fates) add(f fate) {
	if len(fs.ring) < maxFates {
		fs.ring = append(fs.ring, f)
		return
	}
	fs.forgotten++
	fs.ring[fs.next], fs.next = f, (fs.next+1)%maxFates
}

// Lookup returns the captures that have a key, or a request, trace or span ID, newest first,
// and protects them. If there is none, the error says why.
func (st *Store) Lookup(id string) ([]*Capture, error) {
	trimmed := strings.TrimSpace(id)
	if trimmed == "" {
		return nil, errors.New("the ID is empty")
	}
	ids, asTyped := hashesOf(trimmed), hashesOf(id)
	matches := func(f *fate) bool { return f.has(ids) || f.has(asTyped) }
	found, err := st.archive.lookup(trimmed, matches)
	if found != nil || err != nil {
		return found, err
	}
	for w := range st.all {
		w.mu.Lock()
		f, name := fateOf(w, nil), clean(w.request.Name)
		w.mu.Unlock()
		switch {
		case !matches(&f):
		case f.end == 0:
			return nil, fmt.Errorf("the request %q (%s) is still running, after %v", trimmed, name, span(f.start, clock.Monotonic()))
		case w.Slow():
			return nil, fmt.Errorf("the request %q (%s) has only just ended: ask again", trimmed, name)
		}
	}
	return nil, st.unknown(trimmed)
}

func (a *archive) lookup(id string, matches func(*fate) bool) (found []*Capture, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, c := range a.captures {
		if matches(&c.fate) || c.ID == id {
			found = append(found, c)
			a.open(c)
		}
	}
	if slices.Reverse(found); found != nil {
		return found, nil
	}
	for back, n := 1, len(a.fates.ring); back <= n; back++ {
		if f := &a.fates.ring[(a.fates.next-back+n)%n]; matches(f) {
			why := "was not captured: too many were slow or running at that time"
			if f.outcome == replaced {
				why = "newer captures have replaced its own"
			}
			return nil, fmt.Errorf("the request %q (%s) was slow, %v from %s, but %s", id, f.route.Name, span(f.start, f.end), stamp(f.start), why)
		}
	}
	return nil, nil
}

func (st *Store) unknown(id string) error {
	if st.watched.Load() == 0 {
		return fmt.Errorf("no capture has the ID %q, since no request has been watched: set a threshold", id)
	}
	st.archive.mu.Lock()
	defer st.archive.mu.Unlock()
	const why = "it was within its threshold, was not watched, or did not come to this process"
	if fs, more := &st.archive.fates, st.overflowed.Load(); fs.forgotten+more > 0 {
		return fmt.Errorf("no slow request that is remembered has the ID %q: %s; or it is among %d slow ones that were only counted",
			id, why, fs.forgotten+more)
	}
	return fmt.Errorf("no slow request has had the ID %q: %s", id, why)
}

func span(from, to int64) time.Duration {
	return time.Duration(to - from).Round(100 * time.Microsecond)
}

func stamp(at int64) string { return wallTime(at).UTC().Format("2006-01-02T15:04:05.000Z") }

func wallTime(at int64) time.Time { return time.Now().Add(time.Duration(at - clock.Monotonic())) }
