// Program profiles the same work however it is built.
package main

import (
	"context"
	"log"
	"time"

	"github.com/selfperf/selfperf/internal/test/e2e/load"
	"github.com/selfperf/selfperf/profiler"
)

func main() { run() }

// more has the steps that only some builds have. Each is made after Start.
var more []func() (step func())

//go:noinline
func run() {
	p, err := profiler.Start()
	if err != nil {
		log.Fatal(err)
	}
	load.For(300*time.Millisecond, outer)
	for _, makeStep := range more {
		load.For(300*time.Millisecond, makeStep())
	}
	if err := p.Stop(context.Background()); err != nil {
		log.Fatal(err)
	}
}

//go:noinline
func outer() {
	inlined() // outer
}

func inlined() {
	generic(int64(1e6)) // inlined
}

//go:noinline
func generic[T int32 | int64](n T) {
	load.Spin(int(n)) // generic
}
