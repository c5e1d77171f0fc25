// Library is Go code for a C program to link, which profiles that program.
package main

import "C"

import (
	"context"
	"log"

	"github.com/selfperf/selfperf/profiler"
)

var p *profiler.Profiler

//export StartProfiler
func StartProfiler() {
	var err error
	if p, err = profiler.Start(); err != nil {
		log.Fatal(err)
	}
}

//export StopProfiler
func StopProfiler() {
	if err := p.Stop(context.Background()); err != nil {
		log.Fatal(err)
	}
}

//export WorkInGo
func WorkInGo() {
	done := make(chan uint64)
	go func() { done <- work() }()
	<-done
}

//go:noinline
func work() (x uint64) {
	for range 300000000 {
		x = x*31 + 1
	}
	return x
}

func main() {}
