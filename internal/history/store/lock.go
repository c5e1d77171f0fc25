package store

import (
	"errors"
	"os"
)

// errLocked is the error of a lock that another holds.
var errLocked = errors.New("another process holds the lock")

// lock takes a lock that ends with the process, or when the file is closed. It does not wait.
func lock(name string) (*os.File, error) {
	f, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := lockOpen(f, true); err != nil {
		_ = f.Close()
		return nil, &os.PathError{Op: "lock", Path: name, Err: err}
	}
	return f, nil
}

// isLocked reports whether a process, this one included, holds the lock. If that cannot be
// told, it is taken to be held, so that no running process is declared dead.
func isLocked(name string) bool {
	f, err := os.Open(name)
	if err != nil {
		return !errors.Is(err, os.ErrNotExist)
	}
	defer f.Close()
	return lockOpen(f, false) != nil
}
