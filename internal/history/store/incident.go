package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/selfperf/selfperf/internal/history/piece"
	"github.com/selfperf/selfperf/internal/model"
)

const (
	incidentFile  = "incident.json"
	mostIncidents = 200
)

// Incident is the content of incident.json.
type Incident struct {
	Format   int       `json:"format"`
	ID       string    `json:"id"`
	Run      string    `json:"run"`
	Number   int       `json:"number"` // in its run; 0 for the crash
	Kind     string    `json:"kind"`
	Summary  string    `json:"summary"`
	Start    time.Time `json:"start"`
	End      time.Time `json:"end"`
	Event    string    `json:"event,omitempty"`
	Function string    `json:"function,omitempty"`
	Tag      string    `json:"tag,omitempty"`
	Notes    []string  `json:"notes,omitempty"`
	Files    []File    `json:"files"`

	Resource map[string]string `json:"resource"` // its run may be deleted first

	store *Store
}

// The parts of an incident.
const (
	During   = "during"
	Before   = "before"
	Recorder = "recorder"
)

// File is one profile of an incident.
type File struct {
	Event string `json:"event"`
	Part  string `json:"part"`
	// Profile is set until the incident is stored.
	Profile *model.Profile `json:"-"`
}

// Label returns the event, and the part unless that is [During].
func (f File) Label() string {
	if f.Part == During {
		return f.Event
	}
	return f.Event + "-" + f.Part
}

func (in *Incident) path(f File) string {
	return path.Join(incidentsDir, in.ID, escape(f.Label())+pprofSuffix)
}

// SetID names an incident, for good: a crash that is recovered twice is still one.
func (in *Incident) SetID() {
	run, _, _ := parseRunID(in.Run)
	if in.ID = fmt.Sprintf("%s-%s-%d", in.End.UTC().Format(idTime), in.Kind, run); in.Number > 0 {
		in.ID += fmt.Sprint("-", in.Number)
	}
}

// Read returns one of the incident's profiles.
func (in *Incident) Read(f File) (*model.Profile, error) {
	if f.Profile != nil {
		return f.Profile, nil
	}
	_, p, err := Entry{Event: f.Event, store: in.store, file: in.path(f)}.Profile(piece.All)
	return p, err
}

// AddIncident stores an incident, or replaces it. Files without a profile are stored already.
// If the folder does not take it, it stays in memory and the error says why.
func (w *Writer) AddIncident(in Incident) error {
	in.Format = piece.Format
	var size int64
	sealed := map[string][]byte{}
	for _, f := range in.Files {
		if f.Profile != nil {
			p := piece.Of(f.Profile, w.ProfileBytes())
			sealed[in.path(f)] = p.Seal()
			size += int64(len(sealed[in.path(f)]))
		}
	}
	return w.keep(size, func(s *Store) error {
		// First, so that no profile is left behind without the list by which we delete it.
		err := s.writeJSON(path.Join(incidentsDir, in.ID, incidentFile), in)
		for name, file := range sealed {
			if err == nil {
				err = s.write(name, file, false)
			}
		}
		return err
	})
}

// incidents returns those that can be read, oldest first, and what is wrong with the others.
func (s *Store) incidents() (all []Incident, problems []error) {
	ids, err := s.list(incidentsDir)
	if err != nil {
		problems = append(problems, err)
	}
	for _, id := range ids {
		in := Incident{store: s}
		switch err := s.readJSON(path.Join(incidentsDir, id, incidentFile), &in); {
		case in.Format > piece.Format:
			problems = append(problems, fmt.Errorf("the incident %s %w", id, errNewer))
		case errors.Is(err, errDamaged):
			problems = append(problems, err)
		case err == nil && in.ID == id: // else it is a user's copy or file
			all = append(all, in)
		case errors.Is(err, fs.ErrPermission):
			problems = append(problems, err)
		}
	}
	sort.Slice(all, func(i, j int) bool {
		a, b := &all[i], &all[j]
		runA, _, _ := parseRunID(a.Run)
		runB, _, _ := parseRunID(b.Run)
		return cmp.Or(cmp.Compare(runA, runB), cmp.Compare(uint(a.Number-1), uint(b.Number-1)), strings.Compare(a.ID, b.ID)) < 0
	})
	return all, problems
}

// tidyIncidents returns the room and the files that incidents take. While that is too much, it
// deletes the oldest of the kind that has most, so that a crash loop pushes out no other.
func (s *Store) tidyIncidents(room int64) (total, files int64) {
	all, _ := s.incidents()
	names := func(in Incident) (names []string) {
		for _, f := range in.Files {
			names = append(names, in.path(f), in.path(f)+tmpSuffix)
		}
		dir := path.Join(incidentsDir, in.ID)
		return append(names, path.Join(dir, incidentFile+tmpSuffix), path.Join(dir, incidentFile), dir)
	}
	sizes, ofKind := map[string]int64{}, map[string]int{}
	for _, in := range all {
		for _, name := range names(in) {
			sizes[in.ID] += s.size(name)
		}
		total, ofKind[in.Kind] = total+sizes[in.ID], ofKind[in.Kind]+1
	}
	for len(all) > mostIncidents || len(all) > 1 && total > room {
		at := 0
		for i, in := range all[:len(all)-1] {
			if ofKind[in.Kind] > ofKind[all[at].Kind] {
				at = i
			}
		}
		in := all[at]
		for _, name := range names(in) {
			_ = s.remove(name)
		}
		all, total, ofKind[in.Kind] = slices.Delete(all, at, at+1), total-sizes[in.ID], ofKind[in.Kind]-1
	}
	return total, int64(len(all))
}
