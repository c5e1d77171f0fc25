// Package store keeps history in a folder, or in the same form in memory:
//
//	lock                        held by the process that merges and deletes
//	runs/NUMBER-TIME/           one for each time that a process kept history
//	    run.json                what ran
//	    lock                    held while it runs
//	    journal                 records of the pieces that are not sealed yet; Stop removes it
//	    EVENT_TIME_MS_A_B.pb.gz a sealed piece, made of those with the numbers A to B
//	incidents/ID/
//	    incident.json
//	    EVENT[-before|-recorder].pb.gz
//
// A process only adds files to its own run, each under a temporary name first. A merge writes
// its result before it removes the parts, and readers pass over a piece whose numbers another
// has too. So a kill at any moment loses nothing that was sealed, and counts nothing twice.
// Order and age come from numbers and durations, since the wall clock may step.
package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/selfperf/selfperf/internal/history/piece"
)

const (
	runsDir      = "runs"
	incidentsDir = "incidents"
	runFile      = "run.json"
	lockFile     = "lock"
	journalFile  = "journal"
	pprofSuffix  = ".pb.gz"

	idTime    = "20060102T150405Z"
	pieceTime = "20060102T150405.000Z"
)

// Events of pieces. The points of the series travel with CPU time, or alone if there is none.
const (
	CPU        = "cpu"
	seriesOnly = "series"
)

// Store is a volume that holds history.
type Store struct {
	volume
	dir folder // empty in memory
}

// InFolder returns the store in a folder. It reads and writes nothing yet.
func InFolder(dir string) *Store { return &Store{folder(dir), folder(dir)} }

func inMemory() *Store { return &Store{volume: &memory{files: map[string][]byte{}}} }

// RunInfo is the content of run.json.
type RunInfo struct {
	Format   int               `json:"format"`
	Resource map[string]string `json:"resource"`
	PID      int               `json:"pid"`
	Began    time.Time         `json:"began"`
	Crashed  bool              `json:"crashed,omitempty"`
	Notes    []string          `json:"notes,omitempty"` // what was lost
}

// Run is what a store has of one run.
type Run struct {
	RunInfo
	ID      string
	Running bool
	// Unrecovered says that it ended without Stop, and that its journal is still there.
	Unrecovered bool
	Pieces      []Entry // in the order of their numbers

	spare []string // files of ours that nothing needs
}

func runID(number int, start time.Time) string {
	return fmt.Sprintf("%06d-%s", number, start.UTC().Format(idTime))
}

func parseRunID(id string) (number int, start time.Time, ok bool) {
	digits, when, _ := strings.Cut(id, "-")
	number, _ = strconv.Atoi(digits)
	start, _ = time.Parse(idTime, when)
	return number, start, runID(number, start) == id
}

// Entry is a piece of a run.
type Entry struct {
	Event       string
	Start       time.Time
	Duration    time.Duration // 0 for a level
	first, last int

	store *Store
	file  string       // of a sealed piece
	open  *piece.Piece // of any other
}

// End returns when the piece ends.
func (e Entry) End() time.Time { return e.Start.Add(e.Duration) }

// HasSeries reports whether the piece is one of those that carry the points.
func (e Entry) HasSeries() bool { return e.Event == CPU || e.Event == seriesOnly }

func entryOf(p *piece.Piece, first, last int) Entry {
	e := Entry{Event: p.Event, first: first, last: last, open: p}
	if len(p.Slices) == 0 {
		e.Event = seriesOnly
	}
	if e.Start, e.Duration = p.Span(); e.Duration > 0 {
		e.Duration = max(e.Duration, time.Millisecond)
	}
	return e
}

// escape makes an event's name fit for a file's.
func escape(event string) string { return strings.ReplaceAll(url.QueryEscape(event), "_", "%5F") }

func (e Entry) name() string {
	return fmt.Sprintf("%s_%s_%d_%d_%d%s", escape(e.Event), e.Start.UTC().Format(pieceTime), e.Duration.Milliseconds(), e.first, e.last, pprofSuffix)
}

// parseEntry accepts only a name that we would write, since such files get deleted.
func parseEntry(name string) (e Entry, ok bool) {
	parts := strings.Split(strings.TrimSuffix(name, pprofSuffix), "_")
	if len(parts) != 5 {
		return e, false
	}
	e.Event, _ = url.QueryUnescape(parts[0])
	e.Start, _ = time.Parse(pieceTime, parts[1])
	ms, _ := strconv.ParseInt(parts[2], 10, 64)
	e.Duration = time.Duration(ms) * time.Millisecond
	e.first, _ = strconv.Atoi(parts[3])
	e.last, _ = strconv.Atoi(parts[4])
	return e, e.name() == name
}

// Piece reads the piece. A sealed one may have been merged into another since it was listed:
// then the error is [fs.ErrNotExist].
func (e Entry) Piece() (piece.Piece, error) {
	if e.open != nil {
		return *e.open, nil
	}
	data, err := readFile(e.store, e.file)
	if err != nil {
		return piece.Piece{}, err
	}
	p, err := piece.Unseal(data)
	p.Event = e.Event
	return p, e.damaged(err)
}

// Header is [Entry.Piece] without the samples.
func (e Entry) Header() (piece.Piece, error) {
	if e.open != nil {
		return *e.open, nil
	}
	f, err := e.store.open(e.file)
	if err != nil {
		return piece.Piece{}, err
	}
	defer f.Close()
	p, err := piece.ReadHeader(f)
	return p, e.damaged(err)
}

var errDamaged = errors.New("is damaged, and left out")

func (e Entry) damaged(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %w: %w", cmp.Or(e.file, "the journal"), errDamaged, err)
}

// runIDs returns the runs in the order in which they began.
func (s *Store) runIDs() ([]string, error) {
	ids, err := s.list(runsDir)
	ids = slices.DeleteFunc(ids, func(id string) bool { _, _, ok := parseRunID(id); return !ok })
	sort.SliceStable(ids, func(i, j int) bool { return len(ids[i]) < len(ids[j]) })
	return ids, err
}

var errNewer = errors.New("was written by a later release, and is left alone")

// run lists the sealed pieces of a run.
func (s *Store) run(id string) (*Run, error) {
	r, dir := &Run{ID: id}, path.Join(runsDir, id)
	_, r.Began, _ = parseRunID(id)
	if err := s.readJSON(path.Join(dir, runFile), &r.RunInfo); r.Format > piece.Format {
		return nil, fmt.Errorf("the run %s %w", id, errNewer)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.Notes = append(r.Notes, err.Error())
	}
	// Only a process that holds its lock has a journal and no crash. In this order,
	// one that stops meanwhile is not taken for crashed.
	r.Running = s.dir != "" && isLocked(s.dir.path(path.Join(dir, lockFile)))
	names, err := s.list(dir)
	for _, name := range names {
		whole, temporary := strings.CutSuffix(name, tmpSuffix)
		e, ok := parseEntry(whole)
		e.store, e.file = s, path.Join(dir, name)
		switch {
		case name == journalFile:
			r.Unrecovered = !r.Running
		case temporary && (ok || whole == runFile) && !r.Running:
			r.spare = append(r.spare, e.file)
		case ok && !temporary:
			r.Pieces = append(r.Pieces, e)
		}
	}
	r.Crashed = r.Crashed || r.Unrecovered
	r.order()
	return r, err
}

// order sorts the pieces, and sets aside those that are part of another.
func (r *Run) order() {
	sort.SliceStable(r.Pieces, func(i, j int) bool {
		a, b := &r.Pieces[i], &r.Pieces[j]
		return cmp.Or(cmp.Compare(a.first, b.first), cmp.Compare(b.last, a.last)) < 0
	})
	covered := map[string]int{}
	r.Pieces = slices.DeleteFunc(r.Pieces, func(e Entry) bool {
		event := e.Event
		if e.HasSeries() {
			event = CPU
		}
		if last, ok := covered[event]; ok && e.last <= last {
			if e.open == nil {
				r.spare = append(r.spare, e.file)
			}
			return true
		}
		covered[event] = e.last
		return false
	})
}

func (s *Store) readJSON(name string, into any) error {
	data, err := readFile(s, name)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s %w: %w", name, errDamaged, err)
	}
	return nil
}

func (s *Store) writeJSON(name string, value any) error {
	data, err := json.MarshalIndent(value, "", "\t")
	if err != nil {
		return err
	}
	return s.write(name, append(data, '\n'), false)
}

func (s *Store) putRun(id string, info RunInfo) error {
	info.Format = piece.Format
	return s.writeJSON(path.Join(runsDir, id, runFile), info)
}

// put adds the file of a sealed piece to a run.
func (s *Store) put(run string, e Entry, file []byte, durable bool) (Entry, error) {
	e.store, e.file, e.open = s, path.Join(runsDir, run, e.name()), nil
	return e, s.write(e.file, file, durable)
}
