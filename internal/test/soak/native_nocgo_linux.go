//go:build !cgo && (amd64 || arm64)

package main

import "errors"

// errNoC says why there are no scenarios in C.
var errNoC = errors.New("built without cgo")

func nativeScenarios() []scenario { return nil }
