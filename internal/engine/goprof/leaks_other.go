//go:build !go1.27 && !goexperiment.goroutineleakprofile

package goprof

import "errors"

// openLeaks does not ask pprof.Lookup, which would link the writers of all the runtime's profiles.
func openLeaks() (source, error) {
	return nil, errors.New("the runtime has no goroutineleak profile: it needs Go 1.27, or Go 1.26 with GOEXPERIMENT=goroutineleakprofile")
}
