package store

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"

	"github.com/selfperf/selfperf/internal/history/piece"
	"github.com/selfperf/selfperf/internal/history/series"
	"github.com/selfperf/selfperf/internal/merge"
)

// limits is what a store may hold.
type limits struct {
	bytes      int64
	pieceBytes int // of a merged piece
	keep       time.Duration
	// A piece's detail is its age divided by its length. Pieces are always merged down to the
	// first of these, and to the others while the store is too full.
	details []time.Duration
}

func memoryLimits(bytes int64) limits {
	return limits{bytes, int(bytes / 32), time.Hour, []time.Duration{72, 24, 8, 3, 1}}
}

func folderLimits(bytes int64) limits {
	return limits{bytes, int(min(max(bytes/512, 48<<10), 512<<10)), 7 * 24 * time.Hour, []time.Duration{72, 24, 8, 3}}
}

const (
	mostFiles       = 4000
	leastPieceBytes = 16 << 10 // no piece is thinned to less
	pointsInPiece   = 60
)

// Merged pieces have these lengths, and start at their multiples.
var lengths = [...]time.Duration{4 * time.Hour, time.Hour, 20 * time.Minute, 5 * time.Minute, time.Minute, 10 * time.Second}

// tidier makes one pass over a store.
type tidier struct {
	*Store
	limits
	own    string // the ID of this process's run
	enough func() bool

	streams      []*stream
	total, files int64
	writers      int64
	lost         []string
	err          error // of a merge, after which no other is tried
}

// stream is the pieces of one event in one run, oldest first.
type stream struct {
	run    *Run
	pieces []aged
}

type aged struct {
	Entry
	age  time.Duration
	size int64
}

// run reports whether it has finished.
func (t *tidier) run(now time.Time) bool {
	t.total, t.files = t.tidyIncidents(t.bytes / 4)
	runs := t.listRuns(now)
	t.deleteWhile(func(oldest aged) bool { return oldest.age > t.keep })
	for i, detail := range t.details {
		for t.err == nil && (i == 0 || t.isFull()) {
			s, from, to := t.nextMerge(detail)
			if s == nil {
				break
			}
			if t.merge(s, from, to, t.pieceBytes); t.enough() {
				return false
			}
		}
	}
	for t.err == nil && t.total > t.bytes && t.thinLargest() {
		if t.enough() {
			return false
		}
	}
	t.deleteWhile(func(aged) bool { return t.isFull() })
	for _, r := range runs {
		t.removeIfEmpty(r)
	}
	return true
}

func (t *tidier) isFull() bool { return t.total > t.bytes || t.files > mostFiles }

// listRuns finds the streams, and the age of each piece: the time that was recorded after it.
// So a clock that steps ahead, or a pause of a month, deletes nothing.
func (t *tidier) listRuns(now time.Time) (runs []*Run) {
	ids, _ := t.runIDs() // what cannot be listed cannot be tidied
	for _, id := range ids {
		if r, err := t.Store.run(id); err == nil {
			r.Running = r.Running || id == t.own
			runs = append(runs, r)
		}
	}
	var later time.Duration
	for _, r := range runs {
		if r.Running {
			later, t.writers = max(later, recorded(r)), t.writers+1
		}
	}
	for _, r := range slices.Backward(runs) {
		var age time.Duration
		if n := len(r.Pieces); !r.Running && n > 0 {
			age = min(max(0, now.Sub(r.Pieces[n-1].End())), later)
			later += recorded(r)
		}
		t.addRun(r, age)
	}
	return runs
}

func recorded(r *Run) (sum time.Duration) {
	for _, e := range r.Pieces {
		if e.HasSeries() {
			sum += e.Duration
		}
	}
	return sum
}

func (t *tidier) addRun(r *Run, age time.Duration) {
	for _, name := range r.spare {
		_ = t.remove(name)
	}
	if t.files += 3; t.dir != "" {
		t.total += 2 * blockSize // the folder and run.json
		if r.Running || r.Unrecovered {
			t.total += mostOpenBytes
		}
	}
	byEvent := map[string]*stream{}
	for _, e := range slices.Backward(r.Pieces) {
		s := byEvent[e.Event]
		if s == nil {
			s = &stream{run: r}
			byEvent[e.Event], t.streams = s, append(t.streams, s)
		}
		p := aged{e, age, t.size(e.file)}
		s.pieces, t.total, t.files = append(s.pieces, p), t.total+p.size, t.files+1
		if e.HasSeries() {
			age += e.Duration
		}
	}
	for _, s := range byEvent {
		slices.Reverse(s.pieces)
	}
}

// deleteWhile deletes the oldest piece for as long as that passes a test.
func (t *tidier) deleteWhile(test func(oldest aged) bool) {
	for {
		var oldest *stream
		for _, s := range t.streams { // of equal ages, that of the earlier run, which comes later here
			if len(s.pieces) > 0 && (oldest == nil || s.pieces[0].age >= oldest.pieces[0].age) {
				oldest = s
			}
		}
		if oldest == nil || !test(oldest.pieces[0]) {
			return
		}
		t.replace(oldest, 0, 1)
		t.removeIfEmpty(oldest.run)
	}
}

// replace deletes some pieces of a stream, and lists others in their place.
func (t *tidier) replace(s *stream, from, to int, with ...aged) {
	for _, p := range s.pieces[from:to] {
		if t.total, t.files = t.total-p.size, t.files-1; len(with) == 0 || with[0].file != p.file {
			_ = t.remove(p.file)
		}
	}
	for _, p := range with {
		t.total, t.files = t.total+p.size, t.files+1
	}
	s.pieces = append(append(s.pieces[:from:from], with...), s.pieces[to:]...)
}

func (t *tidier) removeIfEmpty(r *Run) {
	hasPieces := func(s *stream) bool { return s.run == r && len(s.pieces) > 0 }
	if r.Running || r.ID == "" || t.dir == "" || slices.ContainsFunc(t.streams, hasPieces) {
		return
	}
	// A run that has only just made its folder holds no lock yet, and one that crashed in its
	// first minute has only a journal.
	dir := path.Join(runsDir, r.ID)
	if info, err := os.Stat(t.dir.path(dir)); err != nil || len(r.Pieces) == 0 && time.Since(info.ModTime()).Abs() < t.grace(r) {
		return
	}
	for _, name := range []string{journalFile, runFile, lockFile, ""} {
		_ = t.remove(path.Join(dir, name))
	}
	t.total, t.files, r.ID = t.total-2*blockSize, t.files-3, ""
}

func (t *tidier) grace(r *Run) time.Duration {
	if r.Unrecovered && !t.isFull() {
		return t.keep
	}
	return time.Minute
}

// nextMerge finds pieces that lie in one span of some length, and are old enough for it.
func (t *tidier) nextMerge(detail time.Duration) (s *stream, from, to int) {
	for _, length := range lengths {
		for _, s := range t.streams {
			for from = 0; from < len(s.pieces) && s.pieces[from].age >= detail*length; from = to {
				span := s.pieces[from].Start.Truncate(length)
				for to = from + 1; to < len(s.pieces) && s.pieces[to].Start.Truncate(length).Equal(span) &&
					s.pieces[to].Start.Sub(s.pieces[to-1].End()) > -series.ClockStep; {
					to++
				}
				if to-from > 1 && s.pieces[to-1].age >= detail*length {
					return s, from, to
				}
			}
		}
	}
	return nil, 0, 0
}

// thinLargest halves the largest piece, and reports whether there was one worth it.
func (t *tidier) thinLargest() bool {
	var largest *stream
	var at int
	for _, s := range t.streams {
		for i, p := range s.pieces {
			if largest == nil || p.size > largest.pieces[at].size {
				largest, at = s, i
			}
		}
	}
	if largest == nil || largest.pieces[at].size < 2*leastPieceBytes {
		return false
	}
	before := t.total
	t.merge(largest, at, at+1, int(largest.pieces[at].size/2))
	return t.total < before
}

// merge makes one piece of several, with about so many bytes at most. Of a level it keeps the last.
func (t *tidier) merge(s *stream, from, to, bytes int) {
	first, last := s.pieces[from], s.pieces[to-1]
	if last.Duration == 0 && to-from > 1 {
		t.replace(s, from, to-1)
		return
	}
	var m merge.Merger
	var points []series.Point
	var size int64
	for _, p := range s.pieces[from:to] {
		size += p.size
	}
	for _, part := range s.pieces[from:to] {
		p, profile, err := part.Profile(piece.All)
		switch {
		case errors.Is(err, errDamaged), errors.Is(err, fs.ErrNotExist):
			t.lost = append(t.lost, err.Error())
		case err != nil:
			t.err = err
			return
		case profile != nil:
			if size > 4*int64(bytes) { // the detail would go anyway
				m.Coarsen(profile)
			}
			m.Add(profile)
			m.Limit(max(bytes/8, 4*mostSliceSize))
		}
		points = append(points, p.Points...)
	}
	merged := piece.Piece{Event: first.Event}
	if sum := m.Profile(); sum != nil {
		merged = piece.Of(sum, bytes)
	}
	if merged.Points = series.Coarsen(points, pointsInPiece); len(merged.Slices)+len(merged.Points) == 0 {
		t.replace(s, from, to)
		return
	}
	e := entryOf(&merged, first.first, last.last)
	if to-from == 1 {
		e = first.Entry // so that the new file takes the place of the old at once
	}
	e, t.err = t.put(s.run.ID, e, merged.Seal(), true)
	if t.err == nil {
		t.replace(s, from, to, aged{e, last.age, t.size(e.file)})
	}
}
