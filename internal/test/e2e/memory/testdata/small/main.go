// This program links nothing but the profiler, and prints what its profiles lack.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/selfperf/selfperf/profiler"
)

func main() {
	p, err := profiler.Start(profiler.WithoutOTLP())
	if err == nil {
		err = p.Stop(context.Background())
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(p.Status())
}
