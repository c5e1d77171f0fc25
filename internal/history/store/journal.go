package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"

	"github.com/selfperf/selfperf/internal/history/piece"
	"github.com/selfperf/selfperf/internal/platform/disk"
)

// journal is a run's hold on its folder, and the file to which it appends the open pieces.
// That file has their number in 8 bytes, little-endian, and then records. What has been
// written survives the process, however it dies, so nothing is synced.
type journal struct {
	lock, file *os.File
	begun      bool // the file has a number
}

const numberSize = 8

// openJournal makes the folder of a run if it is missing, and locks it.
func (s *Store) openJournal(id string, info RunInfo) (j *journal, err error) {
	dir := s.dir.path(path.Join(runsDir, id))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	j = &journal{}
	// A reader holds the lock for a moment to see whether it is free.
	for tries := 0; tries == 0 || tries < 100 && errors.Is(err, errLocked); tries++ {
		time.Sleep(time.Duration(min(tries, 1)) * time.Millisecond)
		j.lock, err = lock(s.dir.path(path.Join(runsDir, id, lockFile)))
	}
	if err == nil {
		err = s.putRun(id, info)
	}
	if err == nil {
		j.file, err = os.OpenFile(s.dir.path(path.Join(runsDir, id, journalFile)), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	}
	if err != nil {
		_ = j.lock.Close()
		return nil, err
	}
	return j, nil
}

// begin empties the journal for the pieces with the given number.
func (j *journal) begin(number int) error {
	j.begun = false
	if err := j.file.Truncate(0); err != nil {
		return err
	}
	if err := disk.CheckRoom(j.file.Name(), 2*mostOpenBytes); err != nil {
		return err
	}
	if _, err := j.file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	_, err := j.file.Write(binary.LittleEndian.AppendUint64(nil, uint64(number)))
	j.begun = err == nil
	return err
}

// append fails at most once between two calls of begin: a record needs all those before it.
func (j *journal) append(p piece.Piece) (err error) {
	if j != nil && j.begun {
		_, err = j.file.Write(p.Record())
		j.begun = err == nil
	}
	return err
}

// isGone reports whether someone has deleted the journal.
func (j *journal) isGone() bool {
	_, err := os.Stat(j.file.Name())
	return errors.Is(err, fs.ErrNotExist)
}

// close removes the journal, which tells later runs that this one did not crash.
func (j *journal) close() {
	_ = j.file.Close()
	_ = os.Remove(j.file.Name())
	_ = j.lock.Close()
}

// readJournal returns the open pieces of a run, as far as the journal is whole. A last record
// that is cut short is no error: it is being written, or was when the process died.
func (s *Store) readJournal(id string) (entries []Entry, err error) {
	name := path.Join(runsDir, id, journalFile)
	data, err := readFile(s, name)
	if errors.Is(err, fs.ErrNotExist) || len(data) < numberSize {
		return nil, ignore(err, fs.ErrNotExist)
	}
	var open openPieces
	number := int(binary.LittleEndian.Uint64(data))
	for data = data[numberSize:]; len(data) > 0; {
		var p piece.Piece
		if p, data, err = piece.ParseRecord(data); err != nil {
			break
		}
		open.of(p.Event).Append(p)
	}
	if err = ignore(err, io.ErrUnexpectedEOF); err != nil {
		err = fmt.Errorf("the end of %s is lost: %w", name, err)
	}
	return open.entries(number), err
}

func ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

// openPieces has one piece for each event.
type openPieces []*openPiece

type openPiece struct {
	piece.Piece
	encoder piece.Encoder
}

func (all *openPieces) of(event string) *openPiece {
	for _, p := range *all {
		if p.Event == event {
			return p
		}
	}
	p := &openPiece{Piece: piece.Piece{Event: event}}
	*all = append(*all, p)
	return p
}

func (all openPieces) entries(number int) (entries []Entry) {
	for _, p := range all {
		if len(p.Slices)+len(p.Points) > 0 {
			entries = append(entries, entryOf(new(p.Piece), number, number))
		}
	}
	return entries
}

// Recover seals what the runs that crashed have left, once report has dealt with each. Only one
// process does so for a run, unless that one is killed in turn.
func (w *Writer) Recover(wanted func(*Run) bool, report func(*Run) error) {
	for _, id := range w.View().withJournals() {
		w.check(w.disk.recover(id, wanted, report))
	}
}

// withJournals returns the runs of others that have a journal.
func (v View) withJournals() []string {
	if v.disk == nil {
		return nil
	}
	ids, _ := v.disk.runIDs() // Runs says why there are none
	return slices.DeleteFunc(ids, func(id string) bool {
		return v.disk.size(path.Join(runsDir, id, journalFile)) == 0 || v.writer != nil && id == v.writer.ID()
	})
}

// Unrecovered returns the runs that have crashed, and still have their journals.
func (v View) Unrecovered() (runs []*Run) {
	for _, id := range v.withJournals() {
		if !isLocked(v.disk.dir.path(path.Join(runsDir, id, lockFile))) {
			if r, _ := v.disk.runWithJournal(id, false); r != nil && r.Unrecovered {
				runs = append(runs, r)
			}
		}
	}
	return runs
}

func (s *Store) recover(id string, wanted func(*Run) bool, report func(*Run) error) error {
	if r, err := s.run(id); err != nil || !r.Unrecovered || !wanted(r) {
		return ignore(err, errNewer)
	}
	held, err := lock(s.dir.path(path.Join(runsDir, id, lockFile)))
	if err != nil {
		return ignore(err, errLocked)
	}
	defer held.Close()
	journal := path.Join(runsDir, id, journalFile)
	r, err := s.runWithJournal(id, true)
	if err != nil || s.size(journal) == 0 { // another process was quicker
		return err
	}
	r.Running, r.Crashed = false, true
	if err := report(r); err != nil {
		return err
	}
	for _, e := range r.Pieces {
		if e.open != nil {
			if _, err := s.put(id, e, e.open.Seal(), false); err != nil {
				return err
			}
		}
	}
	if err := s.putRun(id, r.RunInfo); err != nil {
		return err
	}
	return s.remove(journal)
}

// runWithJournal reads the journal first, so that a piece that is sealed meanwhile is not missed.
func (s *Store) runWithJournal(id string, ended bool) (*Run, error) {
	open, lost := s.readJournal(id)
	r, err := s.run(id)
	if err != nil {
		return nil, err
	}
	// The journal of a running process may be emptied and refilled as we read it.
	if lost != nil && (ended || !r.Running) {
		r.note(lost.Error())
	}
	r.Pieces = append(r.Pieces, open...)
	r.order()
	return r, nil
}
