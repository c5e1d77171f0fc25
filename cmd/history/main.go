// Command history shows a folder of SELFPERF_HISTORY in the profiler's page, such as one that was
// copied from a dead machine. It changes nothing in the folder.
//
//	go run github.com/selfperf/selfperf/cmd/history@latest FOLDER
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"time"

	"github.com/selfperf/selfperf/internal/platform/listen"
	"github.com/selfperf/selfperf/profiler"
	"github.com/selfperf/selfperf/profiler/web"
)

func main() {
	address := flag.String("listen", "0", "the `address` to serve at; a port alone means loopback, and 0 any free one")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: history [-listen address] FOLDER")
		flag.PrintDefaults()
	}
	if flag.Parse(); flag.NArg() != 1 {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := serve(ctx, flag.Arg(0), *address, os.Stdout)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func serve(ctx context.Context, dir, address string, out io.Writer) error {
	history, err := profiler.OpenHistory(dir)
	if err != nil {
		return err
	}
	server, err := listen.Serve(address, web.HistoryHandler(history))
	if err != nil {
		return err
	}
	defer server.Close()
	const mostListed = 10
	incidents := history.Incidents()
	for _, in := range incidents[:min(len(incidents), mostListed)] {
		fmt.Fprintf(out, "%s  %s\n", in.End.Local().Format(time.DateTime+" MST"), in.Summary)
	}
	fmt.Fprintf(out, "Open http://%s/ and end with Ctrl-C.\n", server.Address)
	<-ctx.Done()
	return nil
}
