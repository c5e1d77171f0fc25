// Package pprof writes profiles to a folder, as files for "go tool pprof".
package pprof

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/internal/export/pprofenc"
	"github.com/selfperf/selfperf/internal/export/queue"
	"github.com/selfperf/selfperf/internal/model"
)

// New returns an exporter that writes one gzipped file for each event and
// interval into dir, named EVENT-TIME-PID-RANDOM.pb.gz. A file is complete when
// it appears under that name, and is written even if the context is done. Old
// files are never removed.
//
// New makes dir if it is missing, and fails if no file can be made there.
func New(dir string) (exporter.Exporter, error) {
	if dir == "" {
		return nil, errors.New("pprof output: the folder's name is empty")
	}
	// The program may change its working directory later.
	abs, err := filepath.Abs(dir)
	if err == nil {
		err = folder(abs).check()
	}
	if err != nil {
		return nil, fmt.Errorf("pprof output: cannot write to the folder %q: %w", dir, err)
	}
	return folder(abs), nil
}

type folder string

func (d folder) check() error {
	f, err := d.create(fmt.Sprintf("check-%016x", rand.Uint64()))
	if err != nil {
		return err
	}
	return errors.Join(f.Close(), os.Remove(f.Name()))
}

// create opens a hidden file that is to become name. The folder is made anew if
// someone has cleaned it away.
func (d folder) create(name string) (*os.File, error) {
	if err := os.MkdirAll(string(d), 0o755); err != nil {
		return nil, err
	}
	return os.OpenFile(filepath.Join(string(d), "."+name+".tmp"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
}

func (d folder) Export(_ context.Context, batch *exporter.Batch) error {
	var errs []error
	for _, p := range model.Open((*model.Sealed)(batch)).Profiles {
		if err := d.write(p); err != nil {
			errs = append(errs, fmt.Errorf("writing the %s profile: %w", p.Event, err))
		}
	}
	return errors.Join(errs...)
}

func (d folder) write(p *model.Profile) error {
	name := fileName(p)
	f, err := d.create(name)
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(f, 32<<10)
	if err = pprofenc.Write(w, p); err == nil {
		err = w.Flush()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = os.Rename(f.Name(), filepath.Join(string(d), name+".pb.gz"))
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}

func (folder) Shutdown(context.Context) error { return nil }

func (d folder) Traits() queue.Traits {
	return queue.Traits{Name: "pprof " + string(d), Local: true}
}

// fileName sorts by time within an event. The random part keeps apart
// containers that share a folder and a process ID.
func fileName(p *model.Profile) string {
	const maxEvent = 100
	event := strings.Map(func(r rune) rune {
		if r == '-' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' {
			return r
		}
		return '_'
	}, p.Event)
	return fmt.Sprintf("%s-%s-%d-%08x", event[:min(len(event), maxEvent)],
		p.Start.UTC().Format("20060102T150405.000Z"), os.Getpid(), rand.Uint32())
}
