//go:build cgo && linux

// Command leak finds two leaks, one in Go and one in C. The event resident says how much of the
// memory is whose, heap names the Go code and its tenant, and page-faults the C code.
package main

/*
#include <stdlib.h>
#include <string.h>

void *volatile forgotten;

__attribute__((noinline)) void decode_image(size_t size) {
	forgotten = memset(malloc(size), 1, size);
	forgotten = NULL;
}
*/
import "C"

import (
	"bytes"
	"context"
	"io"
	"log"
	"os"
	"runtime"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/selfperf/selfperf/examples/internal/top"
	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/profiler"
)

const page = 64 << 10

var sessions [][]byte

func remember(context.Context) { sessions = append(sessions, bytes.Repeat([]byte{1}, page)) }

func resize(context.Context) { C.decode_image(page) }

func main() {
	if err := run(context.Background(), printer{os.Stdout}); err != nil {
		log.Fatal(err)
	}
}

// run leaks 32 MiB in Go, and 128 MiB in C.
func run(ctx context.Context, to exporter.Exporter) error {
	p, err := profiler.Start(profiler.WithEvents("resident", "heap", "page-faults"), profiler.WithRuntimeTags("tenant"),
		profiler.WithExporter(to), profiler.WithInterval(time.Hour))
	if err != nil {
		return err
	}
	for range 512 {
		profiler.Do(ctx, remember, attribute.String("tenant", "acme"))
		for range 4 {
			profiler.Do(ctx, resize, attribute.String("tenant", "globex"))
		}
	}
	runtime.GC() // heap is as of the last collection
	return p.Stop(ctx)
}

type printer struct{ out io.Writer }

func (p printer) Export(_ context.Context, b *exporter.Batch) error { return top.Print(p.out, b) }
func (printer) Shutdown(context.Context) error                      { return nil }
