package store

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/selfperf/selfperf/internal/platform/disk"
)

// volume holds files, on a disk or in memory. Names have slashes. Any goroutine may use it.
type volume interface {
	// list returns the names in a folder, sorted. A folder that is missing has none.
	list(dir string) ([]string, error)
	// size returns the room that a file takes, or 0 if it is missing.
	size(name string) int64
	open(name string) (io.ReadCloser, error)
	// write replaces a file at once. If it is to be durable, it survives a power cut too.
	write(name string, data []byte, durable bool) error
	// remove deletes a file, or a folder that is empty.
	remove(name string) error
}

// mostFileBytes is far more than any file of ours has.
const mostFileBytes = 32 << 20

func readFile(v volume, name string) ([]byte, error) {
	f, err := v.open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var data bytes.Buffer
	data.Grow(int(min(v.size(name), mostFileBytes)) + bytes.MinRead)
	_, err = data.ReadFrom(io.LimitReader(f, mostFileBytes))
	return data.Bytes(), err
}

// folder is a volume on disk, whose files are private to the user.
type folder string

const (
	blockSize = 4096
	tmpSuffix = ".tmp" // of a file that is being written
)

func (f folder) path(name string) string { return filepath.Join(string(f), filepath.FromSlash(name)) }

func (f folder) list(dir string) ([]string, error) {
	entries, err := os.ReadDir(f.path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name()
	}
	return names, err
}

func (f folder) size(name string) int64 {
	info, err := os.Lstat(f.path(name))
	if err != nil {
		return 0
	}
	return (info.Size()/blockSize + 1) * blockSize
}

func (f folder) open(name string) (io.ReadCloser, error) { return os.Open(f.path(name)) }

func (f folder) write(name string, data []byte, durable bool) error {
	if err := disk.CheckRoom(string(f), int64(len(data))); err != nil {
		return err
	}
	name = f.path(name)
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	_ = os.Remove(name + tmpSuffix) // a process may have been killed as it wrote the same
	file, err := os.OpenFile(name+tmpSuffix, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil && durable {
		err = file.Sync()
	}
	if err = cmp.Or(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), name)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}

func (f folder) remove(name string) error { return os.Remove(f.path(name)) }

// memory is a volume in memory.
type memory struct {
	mu    sync.Mutex
	files map[string][]byte
}

func (m *memory) list(dir string) ([]string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	names := map[string]bool{}
	for name := range m.files {
		if rest, ok := strings.CutPrefix(name, dir+"/"); ok {
			first, _, _ := strings.Cut(rest, "/")
			names[first] = true
		}
	}
	return slices.Sorted(maps.Keys(names)), nil
}

func (m *memory) size(name string) int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	if data, ok := m.files[name]; ok {
		return int64(cap(data) + len(name) + 64)
	}
	return 0
}

func (m *memory) open(name string) (io.ReadCloser, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	data, ok := m.files[name]
	if !ok {
		return nil, &fs.PathError{Op: "open", Path: path.Base(name), Err: fs.ErrNotExist}
	}
	return io.NopCloser(bytes.NewReader(data)), nil
}

func (m *memory) write(name string, data []byte, _ bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.files[name] = data
	return nil
}

func (m *memory) remove(name string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.files, name)
	return nil
}
