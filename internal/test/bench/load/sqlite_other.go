//go:build !cgo || !linux

package load

import "errors"

func openSQLite() (Load, error) { return Load{}, errors.New("the sqlite load needs cgo") }
