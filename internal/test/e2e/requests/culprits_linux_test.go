package requests

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/selfperf/selfperf/internal/test/testenv"
	"github.com/selfperf/selfperf/profiler"
)

// planted is how long each request is kept waiting.
const planted = 250 * time.Millisecond

// plot is a request that is slow for a known reason.
type plot struct {
	kind     profiler.CauseKind
	function string // of this package; empty for any
	culprit  string
	// prepare starts the culprit, and returns the request.
	prepare func(t *testing.T, others *sync.WaitGroup) func()
}

// holding starts a goroutine, and returns once that has said so.
func holding(others *sync.WaitGroup, f func(held func())) {
	held := make(chan struct{})
	others.Go(func() { f(func() { close(held) }) })
	<-held
}

//go:noinline
func reload(l sync.Locker, held func()) { l.Lock(); held(); time.Sleep(planted); l.Unlock() }

//go:noinline
func decoyHolds(l sync.Locker, d time.Duration, held func()) {
	l.Lock()
	held()
	time.Sleep(d)
	l.Unlock()
}

//go:noinline
func lookUp(l sync.Locker) { l.Lock(); defer l.Unlock() }

func lockPlot(locks func() (holder, waiter sync.Locker)) plot {
	return plot{profiler.CauseMutex, "lookUp", "reload", func(_ *testing.T, others *sync.WaitGroup) func() {
		// Other locks are held and waited for meanwhile: one for less time, and one for longer.
		for _, d := range []time.Duration{planted * 6 / 10, planted * 14 / 10} {
			decoy := new(sync.Mutex)
			holding(others, func(held func()) { decoyHolds(decoy, d, held) })
			others.Go(func() { lookUp(decoy) })
		}
		holder, waiter := locks()
		holding(others, func(held func()) { reload(holder, held) })
		return func() { lookUp(waiter) }
	}}
}

//go:noinline
func fetch(t *testing.T, client *http.Client, url string) {
	response, err := client.Get(url)
	if err != nil {
		t.Error(err)
		return
	}
	response.Body.Close()
}

//go:noinline
func invoke(t *testing.T, conn *grpc.ClientConn) {
	if err := conn.Invoke(t.Context(), "/slow/Call", new(emptypb.Empty), new(emptypb.Empty)); err != nil {
		t.Error(err)
	}
}

//go:noinline
func readSocket(c net.Conn) { _, _ = c.Read(make([]byte, 1)) }

//go:noinline
func query(db *sql.DB, d time.Duration) { _, _ = db.Exec("sleep", int64(d)) }

//go:noinline
func report(db *sql.DB) { _, _ = db.Exec("sleep", int64(planted)) }

//go:noinline
func decoyQueries(db *sql.DB) { _, _ = db.Exec("sleep", int64(planted)) }

//go:noinline
func dawdle(db *sql.DB, held func()) {
	tx, _ := db.Begin()
	held()
	time.Sleep(planted)
	_ = tx.Rollback()
}

func poolPlot(culprit string, use func(*sql.DB, *sync.WaitGroup)) plot {
	return plot{profiler.CauseDatabasePool, "query", culprit, func(t *testing.T, others *sync.WaitGroup) func() {
		db, another := openDatabase(t), openDatabase(t)
		others.Go(func() { decoyQueries(another) })
		for use(db, others); db.Stats().InUse == 0; {
			runtime.Gosched()
		}
		return func() { query(db, 0) }
	}}
}

//go:noinline
func transcode() { time.Sleep(planted) }

//go:noinline
func submit(jobs chan<- func()) { jobs <- func() {} }

//go:noinline
func spinFor(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); {
		continue
	}
}

//go:noinline
func yield() {
	for end := time.Now().Add(2 * planted); time.Now().Before(end); {
		runtime.Gosched()
	}
}

var garbage [4][]*int

//go:noinline
func churn(slot int, d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); {
		garbage[slot] = make([]*int, 1<<17)
	}
}

//go:noinline
func collect() {
	for end := time.Now().Add(planted); time.Now().Before(end); {
		runtime.GC()
	}
}

//go:noinline
func nap() { time.Sleep(planted) }

//go:noinline
func napInKernel() {
	for d := syscall.NsecToTimespec(int64(planted)); syscall.Nanosleep(&d, &d) != nil; {
		continue // it was interrupted
	}
}

//go:noinline
func busyInC() { SpinInC(planted) }

func alone(f func()) func(*testing.T, *sync.WaitGroup) func() {
	return func(*testing.T, *sync.WaitGroup) func() { return f }
}

var plots = map[string]plot{
	"Mutex":             lockPlot(func() (_, _ sync.Locker) { l := new(sync.Mutex); return l, l }),
	"RWMutex, to read":  lockPlot(func() (_, _ sync.Locker) { l := new(sync.RWMutex); return l, l.RLocker() }),
	"RWMutex, a reader": lockPlot(func() (_, _ sync.Locker) { l := new(sync.RWMutex); return l.RLocker(), l }),
	"HTTP, in a group": {profiler.CauseHTTP, "fetch", "", func(t *testing.T, _ *sync.WaitGroup) func() {
		server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(planted) }))
		t.Cleanup(server.Close)
		return func() {
			var group sync.WaitGroup
			group.Go(func() { time.Sleep(planted / 3) })
			group.Go(func() { fetch(t, server.Client(), server.URL) })
			group.Wait()
		}
	}},
	"gRPC": {profiler.CauseGRPC, "invoke", "", func(t *testing.T, _ *sync.WaitGroup) func() {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			time.Sleep(planted)
			return stream.SendMsg(new(emptypb.Empty))
		}))
		go func() { _ = server.Serve(l) }()
		conn, _ := grpc.NewClient(l.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
		t.Cleanup(func() { _ = conn.Close(); server.Stop() })
		return func() { invoke(t, conn) }
	}},
	"socket": {profiler.CauseNetwork, "readSocket", "", func(t *testing.T, _ *sync.WaitGroup) func() {
		near, far := socketPair(t)
		time.AfterFunc(planted, func() { _, _ = far.Write([]byte{0}) })
		return func() { readSocket(near) }
	}},
	"database": {profiler.CauseDatabase, "query", "", func(t *testing.T, _ *sync.WaitGroup) func() {
		db := openDatabase(t)
		return func() { query(db, planted) }
	}},
	"pool, in a query": poolPlot("report", func(db *sql.DB, others *sync.WaitGroup) { others.Go(func() { report(db) }) }),
	"pool, in a transaction": poolPlot("dawdle", func(db *sql.DB, others *sync.WaitGroup) {
		holding(others, func(held func()) { dawdle(db, held) })
	}),
	"workers": {profiler.CauseChannel, "submit", "transcode", func(t *testing.T, _ *sync.WaitGroup) func() {
		jobs := make(chan func())
		t.Cleanup(func() { close(jobs) })
		for range 2 {
			go func() {
				for job := range jobs {
					job()
				}
			}()
			jobs <- transcode
		}
		return func() { submit(jobs) }
	}},
	"runnable": {profiler.CauseRunnable, "", "spinFor", func(_ *testing.T, others *sync.WaitGroup) func() {
		for range 4 * runtime.GOMAXPROCS(0) {
			others.Go(func() {
				profiler.Do(context.Background(), func(context.Context) { spinFor(2 * planted) }, attribute.String("job", "resize"))
			})
		}
		return yield
	}},
	"collector": {profiler.CauseGC, "", "churn", func(_ *testing.T, others *sync.WaitGroup) func() {
		others.Go(func() { churn(0, planted) })
		return collect
	}},
	"Go":          {profiler.CauseRunning, "spinFor", "", alone(func() { spinFor(planted) })},
	"C":           {profiler.CauseCgo, "SpinInC", "", alone(busyInC)},
	"sleep":       {profiler.CauseSleep, "nap", "", alone(nap)},
	"system call": {profiler.CauseSyscall, "napInKernel", "", alone(napInKernel)},
}

// amongFastRequests keeps fast requests coming, which contend for a lock of their own.
func amongFastRequests(t *testing.T) {
	var group sync.WaitGroup
	t.Cleanup(group.Wait)
	var hot sync.Mutex
	for range 8 {
		group.Go(func() {
			for t.Context().Err() == nil {
				profiler.DoRequest(context.Background(), profiler.Request{Name: "fast", SlowThreshold: time.Hour}, func(context.Context) {
					decoyHolds(&hot, 200*time.Microsecond, func() {})
				})
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
}

// Each plot must be explained within a few tries, of which CULPRIT_RUNS can ask for more. A wrong
// culprit that is stated as certain fails at once.
func TestSummariesNameTheCulprit(t *testing.T) {
	if os.Geteuid() == 0 && !(testenv.Limits{Nobody: true}).Inside(t) {
		return
	}
	runs, _ := strconv.Atoi(os.Getenv("CULPRIT_RUNS"))
	for name, p := range plots {
		t.Run(name, func(t *testing.T) {
			if name == "C" && !HasC {
				t.Skip("built without cgo")
			}
			r := start(t, "cpu")
			amongFastRequests(t)
			for run := range max(runs, 1) {
				t.Run(fmt.Sprint(run), func(t *testing.T) { testenv.Measure(t, func(m *testenv.Measurement) { p.check(t, m, r) }) })
			}
		})
	}
}

func (p plot) check(t *testing.T, m *testenv.Measurement, r *rig) {
	var others sync.WaitGroup
	request := p.prepare(t, &others)
	profiler.DoRequest(context.Background(), profiler.Request{ID: "planted", SlowThreshold: planted / 2}, func(context.Context) { request() })
	others.Wait()
	c, found := r.SlowRequest("planted")
	if !found {
		t.Fatal("it was not captured")
	}
	t.Log(c.Summary)
	is := func(function, name string) bool { return strings.HasSuffix(function, "/requests."+name) }
	var sum time.Duration
	for _, cause := range c.Causes {
		sum += cause.Duration
		wrong := func(culprit profiler.Culprit) bool { return !culprit.Likely && !is(culprit.Function, p.culprit) }
		if cause.Kind == p.kind && slices.ContainsFunc(cause.Culprits, wrong) {
			t.Errorf("a wrong culprit is stated as certain: %s", c.Summary)
		}
	}
	if sum != c.Duration {
		t.Errorf("the causes add up to %v of %v", sum, c.Duration)
	}
	first := c.Causes[0]
	if first.Kind != p.kind || p.function != "" && !is(first.Function, p.function) || first.Duration < c.Duration/2 ||
		p.culprit != "" && (len(first.Culprits) == 0 || !is(first.Culprits[0].Function, p.culprit) || !strings.Contains(c.Summary, p.culprit)) {
		m.Errorf("want %s in %q because of %q: %s", p.kind, p.function, p.culprit, c.Summary)
	}
}
