//go:build !linux

package mapping

import (
	"io"
	"time"
)

// opaque is a process of which the system tells us nothing.
type opaque struct{}

func newProcess(io.ReaderAt) process { return opaque{} }

func (opaque) now() int64                                { return 0 }
func (opaque) regions() ([]Region, time.Duration, error) { return nil, 0, nil }
func (opaque) stillMapped(Region) bool                   { return false }
func (opaque) role(Region) role                          { return library }
func (opaque) paths(Region) []string                     { return nil }
func (opaque) original(r Region) Region                  { return r }
func (opaque) close()                                    {}
