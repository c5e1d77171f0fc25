package browser

import (
	"context"
	"fmt"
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
	hung       atomic.Bool  // as a process that is stopped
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
		if s.hung.Load() {
			<-r.Context().Done()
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
	t.Run("history", func(t *testing.T) { testHistory(t, browser, s) })
	t.Run("record", func(t *testing.T) { testRecording(t, browser, s) })
	t.Run("kept", func(t *testing.T) { testRecordingsAreKept(t, browser, s) })
	t.Run("errors", func(t *testing.T) { testErrors(t, browser, s) })
	t.Run("slow", func(t *testing.T) { testSlowRequests(t, browser, s) })
	t.Run("flight", func(t *testing.T) { testFlightRecorder(t, browser, s) })
	t.Run("status", func(t *testing.T) { testStatus(t, browser, s) })
}

func testRecording(t *testing.T, browser chromium, s *service) {
	page := browser.open(t, s.url+"#tab=record")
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

	saved := browser.open(t, "file://"+download(page, "#save", "shop-cpu-*.html"))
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
	var found []string
	page.await(func() (bool, string) {
		found, _ = filepath.Glob(filepath.Join(folder, name))
		all, _ := os.ReadDir(folder)
		return len(found) == 1 && len(all) == 1, fmt.Sprintf("%s did not arrive, but %v", name, all)
	})
	return found[0]
}

func testHistory(t *testing.T, browser chromium, s *service) {
	time.Sleep(2 * time.Second)
	keepBusy(t)
	time.Sleep(3 * time.Second)
	if _, err := s.profiler.DeclareIncident(t.Context(), markup); err != nil {
		t.Fatal(err)
	}
	page := browser.open(t, s.url)
	page.expect("#top", "browser.spin")
	page.expect("#history-notes", markup)
	page.screenshot("history")
	whole := page.text("#summary")
	from, to := page.pointIn("#series canvas", 0.75, 30), page.pointIn("#series canvas", 0.95, 30)
	page.do(chromedp.DragAndDropXY(from.X, from.Y, to.X, to.Y, 2))
	page.await(func() (bool, string) {
		now := page.text("#summary")
		return now != "" && now != whole, "the window has not changed"
	})
	page.expect("#top", "browser.spin")
	page.click("#history-actions a")
	page.expect("#summary", "Before: ")

	page.click("[data-tab=incidents]")
	page.click("#incident-list a")
	page.expect("#lead", markup)
	page.expect("#top", "browser.spin")
	page.screenshot("incident")
	expectNoMarkup(page)
	if n := s.recordings.Load(); n != 0 {
		t.Errorf("history took %d recordings", n)
	}
}

func testRecordingsAreKept(t *testing.T, browser chromium, s *service) {
	keepBusy(t)
	page := browser.open(t, s.url+"#tab=record")
	record := func(seconds string) {
		page.script(`document.querySelector('[name=seconds]').value = ` + seconds)
		page.click("#record-form button")
	}
	before := s.recordings.Load()
	record("1")
	page.click("[data-tab=status]")
	page.expect("#status", "Running")
	page.click("[data-tab=record]")
	page.expect("#summary", "over 1")
	first := page.text("#summary")
	for range 9 {
		record("0.1")
		page.expect("#summary", " ms from")
	}
	page.script("history.go(-9)")
	page.expect("#summary", first)

	record("300")
	page.expect("#message", "Recording for 300 s")
	page.click("#message button") // if that did not end the recording, the server could not close
	page.expect("#message", "was cancelled")
	if focus := eval[string](page, "document.activeElement.textContent"); focus != "Take a new recording" {
		t.Errorf("after Cancel the focus is on %.40q", focus)
	}
	page.script("history.back()")
	page.expect("#summary", first)
	browser.open(t, run(page, chromedp.Location())).expect("#message", "does not hold that recording")
	if n := s.recordings.Load() - before; n != 11 {
		t.Errorf("11 recordings were asked for, and %d made", n)
	}
}

func testErrors(t *testing.T, browser chromium, s *service) {
	page := browser.open(t, s.url+"#seconds=1&event=<img>")
	page.click("#message button")
	page.expect("#message", `Event "<img>": unknown event`)
	page.screenshot("error")
	expectNoMarkup(page)

	page.script(`location.hash = 'tab=slow&id=none'`)
	page.expect("#slow", "No request has been captured")
	page.expect("#message", `No capture has the ID "none"`)
	profiler.DoRequest(t.Context(), profiler.Request{Name: "late", ID: "none", SlowThreshold: 1}, func(context.Context) { time.Sleep(time.Millisecond) })
	page.click("#message button")
	page.expect("#lead", "late")
}

func testSlowRequests(t *testing.T, browser chromium, s *service) {
	request := profiler.Request{Name: markup, ID: "a&b #1", SlowThreshold: 10 * time.Millisecond}
	profiler.DoRequest(t.Context(), request, func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		spin(ctx)
		var lock sync.Mutex
		lock.Lock()
		go holdLock(&lock)
		lock.Lock()
	})
	for range 100 {
		profiler.DoRequest(t.Context(), profiler.Request{Name: "flood", SlowThreshold: 1}, func(context.Context) { time.Sleep(time.Microsecond) })
	}
	page := browser.open(t, s.url)
	page.click("[data-tab=slow]")
	page.expect("#slow-note", "not kept (flood")
	page.click("#slow [data-key=took]")
	page.expect("#slow tbody tr", "a&b #1")
	page.click("#find")
	page.press("A&B")
	page.await(func() (bool, string) {
		return !strings.Contains(page.text("#slow-list"), "flood"), "the filter lets others through"
	})
	page.click("#slow a")
	page.expect("#slow .chosen", "a&b #1")
	page.expect("#lead h2", markup)
	page.expect("#timeline-legend", "lock")
	page.expect("#timeline-legend", "sleep")
	page.click("#lead summary")
	page.expect("#lead details", "Culprit: github.com/selfperf/selfperf/internal/test/browser.holdLock")
	page.screenshot("slow")
	expectNoMarkup(page)
	s.hung.Store(true) // the page has the samples
	defer s.hung.Store(false)
	readPprof(t, download(page, "#download", "shop-*-wall-*.pb.gz"))
}

//go:noinline
func holdLock(lock *sync.Mutex) {
	time.Sleep(500 * time.Millisecond)
	lock.Unlock()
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
		"runtime engine Available", "Event: cpu", "Flight recorder", "One sample 10.1 ms",
	} {
		page.expect("#status", want)
	}
	page.screenshot("status")
	s.hung.Store(true)
	page.click("#status button")
	page.expect("#status", "Waiting for the program")
	page.expect("#status", "did not answer within 10 s")
	if strings.Contains(page.text("#status"), "Running") {
		t.Error("a program that does not answer is still said to run")
	}
	s.hung.Store(false)
	if err := s.profiler.Stop(t.Context()); err != nil {
		t.Fatal(err)
	}
	page.click("#status button")
	page.expect("#status", "Stopped")
}
