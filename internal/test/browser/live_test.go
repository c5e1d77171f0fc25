package browser

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"go.opentelemetry.io/otel/attribute"

	"github.com/selfperf/selfperf/internal/test/testenv"
	"github.com/selfperf/selfperf/profiler"
	"github.com/selfperf/selfperf/profiler/web"
)

// service is this process, profiling itself.
type service struct {
	profiler   *profiler.Profiler
	url        string
	recordings atomic.Int32 // that were asked for
}

func startService(t *testing.T) *service {
	if runtime.GOOS != "linux" {
		testenv.Lacks(t, "the flight recorder needs Linux")
	}
	t.Setenv("OTEL_PROFILES_EXPORTER", "none")
	t.Setenv("OTEL_SERVICE_NAME", "shop")
	p, err := profiler.Start(profiler.WithFlightRecorder(profiler.FlightRecorder{Window: time.Minute}))
	if err != nil {
		t.Fatal(err)
	}
	s := &service{profiler: p}
	handler, mux := http.StripPrefix("/some/where", web.Handler(p)), http.NewServeMux()
	mux.HandleFunc("/some/where/", func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/profile") {
			s.recordings.Add(1)
		}
		handler.ServeHTTP(w, r)
	})
	server := httptest.NewServer(mux)
	s.url = server.URL + "/some/where/"
	t.Cleanup(func() {
		server.Close()
		if err := p.Stop(context.Background()); err != nil {
			t.Error(err)
		}
	})
	return s
}

//go:noinline
func spin(ctx context.Context) {
	for ctx.Err() == nil {
		continue
	}
}

// keepBusy spins under a tag until the test ends.
func keepBusy(t *testing.T) {
	var load sync.WaitGroup
	load.Go(func() {
		profiler.Do(t.Context(), spin, attribute.String("tenant", markup))
	})
	t.Cleanup(load.Wait)
}

// TestHandler drives the page against a real profiler, under a stripped prefix.
func TestHandler(t *testing.T) {
	browser, s := startBrowser(t), startService(t)
	t.Run("record", func(t *testing.T) { testRecording(t, browser, s) })
	t.Run("errors", func(t *testing.T) { testErrors(t, browser, s) })
	t.Run("slow", func(t *testing.T) { testSlowRequests(t, browser, s) })
	t.Run("flight", func(t *testing.T) { testFlightRecorder(t, browser, s) })
	t.Run("status", func(t *testing.T) { testStatus(t, browser, s) })
}

func testRecording(t *testing.T, browser chromium, s *service) {
	page := browser.open(t, s.url)
	page.expect("#message", "go tool pprof '"+s.url+"profile?seconds=5'")
	page.await(func() (bool, string) {
		return eval[bool](page, `!!document.querySelector('#events [value=wall]')`), "the picker lacks wall"
	})
	page.screenshot("start")

	keepBusy(t)
	page.click("[name=event]")
	page.press("cpu" + kb.Tab + "200" + kb.Tab + "1" + kb.Enter)
	page.expect("#top", "browser.spin")
	page.expect("#breakdown", markup)
	page.expect("#service", "shop")
	page.screenshot("record")

	page.click("[data-tab=status]")
	page.expect("#status", "Doctor")
	page.script("history.back()")
	page.expect("#top", "browser.spin")
	if n := s.recordings.Load(); n != 1 {
		t.Errorf("going back made it %d recordings", n)
	}

	saved := browser.open(t, "file://"+download(page, "#save", "profile.html"))
	saved.expect("#breakdown", markup)
	saved.expect("#summary", page.text("#summary"))
	expectNoMarkup(saved)
}

// download clicks on something, and returns the path of the file that arrives.
func download(page tab, selector, name string) string {
	folder := page.TempDir()
	_, err := chromedp.CallBrowser(page.ctx, cdpbrowser.SetDownloadBehavior,
		cdpbrowser.SetDownloadBehaviorParams{Behavior: cdpbrowser.SetDownloadBehaviorBehaviorAllow, DownloadPath: folder})
	if err != nil {
		page.Fatal(err)
	}
	page.click(selector)
	path := filepath.Join(folder, name)
	page.await(func() (bool, string) {
		info, err := os.Stat(path)
		return err == nil && info.Size() > 0, name + " did not arrive"
	})
	return path
}

func testErrors(t *testing.T, browser chromium, s *service) {
	page := browser.open(t, s.url+"#seconds=1&event=<img>")
	page.expect("#message", `400: event "<img>": unknown event`)
	page.screenshot("error")
	expectNoMarkup(page)

	page.script(`location.hash = 'seconds=300'`)
	page.expect("#message", "Recording for 300 s")
	page.click("#message button") // if that did not end the recording, the server could not close
	page.expect("#message", "press Record")

	page.script(`location.hash = 'tab=slow&id=none'`)
	page.expect("#slow", "No request has been captured")
	page.expect("#message", "404: no slow request")
}

func testSlowRequests(t *testing.T, browser chromium, s *service) {
	request := profiler.Request{Name: markup, ID: "a&b #1", SlowThreshold: 10 * time.Millisecond}
	profiler.DoRequest(t.Context(), request, func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		spin(ctx)
		done := make(chan struct{})
		go func() { time.Sleep(500 * time.Millisecond); close(done) }()
		<-done
	})
	page := browser.open(t, s.url)
	page.await(func() (bool, string) { return len(s.profiler.SlowRequests()) > 0, "nothing was captured" })
	page.click("[data-tab=slow]")
	page.expect("#slow", markup+" a&b #1")
	page.click("#slow a")
	page.expect("#slow .chosen", markup)
	page.expect("#timeline-legend", "channel")
	page.expect("#timeline-legend", "sleep")
	page.screenshot("slow")
	expectNoMarkup(page)
	download(page, "#download", "profile.pb.gz")
}

func testFlightRecorder(t *testing.T, browser chromium, s *service) {
	keepBusy(t)
	page := browser.open(t, s.url+"#tab=flight")
	page.expect("#summary", "samples")
	page.await(func() (bool, string) {
		page.click("#snapshot")
		page.expect("#summary", "samples")
		return strings.Contains(page.text("#top"), "browser.spin"), "the snapshot lacks the load"
	})
	from, to := page.pointIn(plot, 0.5, 8), page.pointIn(plot, 0.9, 8)
	page.do(chromedp.DragAndDropXY(from.X, from.Y, to.X, to.Y, 2))
	page.expect(".chip", "s to ")
	page.screenshot("flight")
}

func testStatus(t *testing.T, browser chromium, s *service) {
	page := browser.open(t, s.url+"#tab=status")
	for _, want := range []string{
		"Running, on the " + string(s.profiler.Status().Engine) + " engine",
		"runtime engine Available", "Event: cpu", "Event: flight recorder",
	} {
		page.expect("#status", want)
	}
	page.screenshot("status")
	if err := s.profiler.Stop(t.Context()); err != nil {
		t.Fatal(err)
	}
	page.click("#status button")
	page.expect("#status", "Stopped")
}
