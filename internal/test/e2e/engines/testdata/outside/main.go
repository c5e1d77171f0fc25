// Outside is a program of another module, set up by the variables alone.
package main

import (
	"context"
	"fmt"
	"log"
	"syscall"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/selfperf/selfperf/profiler"
)

func main() {
	p, err := profiler.Start()
	if err != nil {
		log.Fatal(err)
	}
	began := cpu()
	profiler.Do(context.Background(), func(context.Context) {
		for cpu()-began < 500*time.Millisecond {
			work()
		}
	}, attribute.String("load", "outside"))
	fmt.Println(int64(cpu() - began))
	if err := p.Stop(context.Background()); err != nil {
		log.Print(err) // the backend is not there
	}
}

func cpu() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

//go:noinline
func work() (x uint64) {
	for range 1000000 {
		x = x*31 + 1
	}
	return x
}
