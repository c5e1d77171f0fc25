//go:build !linux

package perfmap

import (
	"errors"
	"os"
)

func open(string) (*os.File, os.FileInfo, error) { return nil, nil, errors.ErrUnsupported }
