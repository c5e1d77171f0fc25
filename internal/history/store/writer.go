package store

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/selfperf/selfperf/internal/history/piece"
	"github.com/selfperf/selfperf/internal/history/series"
	"github.com/selfperf/selfperf/internal/merge"
	"github.com/selfperf/selfperf/internal/model"
)

// Of the 4 MiB that history may take in memory, the open pieces have one.
const (
	mostOpenBytes  = 640 << 10 // with their encoders; one more slice may come on top
	mostOpenSlices = 256
	mostSliceSize  = 2048 // samples
	memoryBytes    = 3 << 20
)

// Config describes the history of one run.
type Config struct {
	Dir      string // absolute; empty to keep history in memory
	MaxBytes int64  // of the folder
	Info     RunInfo
	// Trouble hears of each failure of the folder, and with nil that it works again.
	Trouble func(error)
}

// Writer adds one run to a store. What the folder does not take, it keeps in memory. One
// goroutine calls its methods, and any may use its [View].
type Writer struct {
	Config
	memory, disk *Store
	journal      *journal // nil while the folder cannot be used
	failed       bool     // since the last pieces were sealed

	next      int       // number
	minute    time.Time // in which the open pieces began
	untidy    [2]int64  // bytes that were added since each store was tidied
	sinceTidy time.Duration
	writers   int64 // processes that add to the folder

	mu     sync.Mutex // covers changes of these, and of Info
	id     string
	number int // of the open pieces
	open   openPieces
	closed bool
}

// NewWriter returns a writer that has not touched the folder yet.
func NewWriter(cfg Config) *Writer {
	w := &Writer{Config: cfg, memory: inMemory(), id: runID(0, time.Now()), writers: 1}
	if cfg.Dir != "" {
		w.disk, w.sinceTidy = InFolder(cfg.Dir), tidyEvery-10*time.Second
	}
	return w
}

// Check returns an error if a folder cannot take history. It makes the folder if it is missing.
func Check(dir string) error {
	name := fmt.Sprintf("check-%016x", rand.Uint64())
	if err := folder(dir).write(name, nil, false); err != nil {
		return err
	}
	return folder(dir).remove(name)
}

// Open begins the run. If the folder cannot be used, each new piece tries it again.
func (w *Writer) Open() {
	if w.disk != nil {
		w.check(w.claimID())
	}
	w.begin()
}

// claimID makes the folder of a run with the next number.
func (w *Writer) claimID() error {
	if err := os.MkdirAll(w.disk.dir.path(runsDir), 0o700); err != nil {
		return err
	}
	ids, err := w.disk.runIDs()
	number := 0
	if len(ids) > 0 {
		number, _, _ = parseRunID(ids[len(ids)-1])
	}
	for taken := true; taken && err == nil; err = ignore(err, fs.ErrExist) {
		number++
		id := runID(number, time.Now())
		err = os.Mkdir(w.disk.dir.path(path.Join(runsDir, id)), 0o700)
		if taken = errors.Is(err, fs.ErrExist); err == nil {
			w.locked(func() { w.id = id })
		}
	}
	return err
}

// ID returns the name of the run.
func (w *Writer) ID() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.id
}

func (w *Writer) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *Writer) check(err error) (ok bool) {
	if err != nil {
		w.failed = true
		w.Trouble(err)
	}
	return err == nil
}

// begin starts new open pieces.
func (w *Writer) begin() {
	w.locked(func() { w.open, w.number = nil, w.takeNumber() })
	if w.minute = (time.Time{}); w.disk == nil {
		return
	}
	if w.journal != nil && w.journal.isGone() {
		w.journal.close()
		w.journal = nil
	}
	var err error
	if w.journal == nil {
		w.journal, err = w.disk.openJournal(w.id, w.Info)
	}
	if w.check(err) && w.check(w.journal.begin(w.number)) && !w.failed {
		w.Trouble(nil)
	}
	w.failed = false
}

func (w *Writer) takeNumber() int {
	w.next++
	return w.next
}

// Note records that something was lost.
func (w *Writer) Note(text string) {
	if w.locked(func() { w.Info.note(text) }); w.journal != nil {
		w.check(w.disk.putRun(w.id, w.Info))
	}
}

func (info *RunInfo) note(text string) {
	const mostNotes = 16
	if !slices.Contains(info.Notes, text) {
		info.Notes = append(slices.Clone(info.Notes[max(0, len(info.Notes)-mostNotes+1):]), text)
	}
}

// Add appends a profile. That of a level is sealed at once, so that no file adds up two.
func (w *Writer) Add(p *model.Profile) {
	if p.IsLevel() {
		level, number := piece.Of(p, w.ProfileBytes()), w.takeNumber()
		w.seal(entryOf(&level, number, number))
		return
	}
	w.append(p.Event, p, nil)
}

// AddSecond appends a point, and the CPU profile that ends with it unless that is nil. At each
// full minute it seals the open pieces.
func (w *Writer) AddSecond(point series.Point, cpu *model.Profile) {
	if w.minute.IsZero() {
		w.minute = point.Start.Truncate(time.Minute)
	}
	w.append(CPU, cpu, []series.Point{point})
	if w.sinceTidy += point.Duration; !w.minute.IsZero() && !point.End().Truncate(time.Minute).Equal(w.minute) {
		w.Seal()
	}
}

func (w *Writer) append(event string, p *model.Profile, points []series.Point) {
	var open *openPiece
	w.locked(func() { open = w.open.of(event) })
	next := piece.Piece{Event: event}
	if p != nil {
		next = open.encoder.Encode(merge.Resample(p, mostSliceSize))
	}
	next.Points = points
	w.locked(func() { open.Append(next) })
	w.check(w.journal.append(next))

	size := 0
	for _, p := range w.open {
		size += cap(p.Data) + p.encoder.Size()
	}
	if size > mostOpenBytes || len(open.Slices) >= mostOpenSlices {
		w.Seal()
	}
}

// Seal ends the open pieces.
func (w *Writer) Seal() {
	for _, e := range w.open.entries(w.number) {
		w.seal(e)
	}
	w.begin()
}

func (w *Writer) seal(e Entry) {
	file := e.open.Seal()
	// The folder's error is noted, and memory has the piece then.
	_ = w.keep(int64(len(file)), func(s *Store) error {
		_, err := s.put(w.id, e, file, false)
		return err
	})
}

// keep has write use the folder, or else memory. It returns the folder's error.
func (w *Writer) keep(size int64, write func(*Store) error) (err error) {
	if w.disk != nil {
		if err = errNoFolder; w.journal != nil {
			if err = write(w.disk); w.check(err) {
				w.untidy[1] += size + blockSize
				return nil
			}
		}
	}
	_ = write(w.memory) // which takes every write
	w.untidy[0] += size
	return err
}

var errNoFolder = errors.New("the history folder cannot be used")

// ProfileBytes returns the room for one profile of a level or an incident.
func (w *Writer) ProfileBytes() int {
	if w.journal == nil {
		return 64 << 10
	}
	return int(min(256<<10, w.MaxBytes/128))
}

// Close seals the rest, and ends the run. Its view still works.
func (w *Writer) Close() {
	for _, e := range w.open.entries(w.number) {
		w.seal(e)
	}
	if w.journal != nil {
		w.journal.close()
	}
	w.locked(func() { w.open, w.closed = nil, true })
}

// tidyEvery is the longest time between two passes over a store, each of which lists all files.
const tidyEvery = 5 * time.Minute

// Tidy merges and deletes, if it is time to. It returns early once enough reports true, and
// then goes on at the next call.
func (w *Writer) Tidy(now time.Time, enough func() bool) {
	due := w.sinceTidy >= tidyEvery
	if due {
		w.sinceTidy = 0
	}
	// Each store is kept some way under its bound, for what is added until the next pass.
	const memorySlack = memoryBytes / 16
	if due || w.untidy[0] > memorySlack/2 {
		t := tidier{Store: w.memory, limits: memoryLimits(memoryBytes - memorySlack), own: w.id, enough: enough}
		if w.untidy[0] = 0; !t.run(now) {
			w.untidy[0] = memorySlack
		}
	}
	if slack := w.MaxBytes / 16; w.disk != nil && (due || w.untidy[1] > slack/2/w.writers) {
		held, err := lock(w.disk.dir.path(lockFile))
		if w.untidy[1] = 0; err != nil { // another process is at it, or the folder is reported already
			return
		}
		defer held.Close()
		t := tidier{Store: w.disk, limits: folderLimits(w.MaxBytes - slack), own: w.id, enough: enough}
		if !t.run(now) {
			w.untidy[1] = slack
		}
		w.writers = max(1, t.writers)
		for _, lost := range t.lost {
			w.Note(lost)
		}
		if t.err != nil {
			w.check(fmt.Errorf("merging old history: %w", t.err))
		}
	}
}
