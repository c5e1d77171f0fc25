//go:build amd64 || arm64

package goruntime

import (
	"context"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func listForLookout(t *testing.T) *Goroutines {
	if !HasLookout() {
		t.Skip("an instrumented build has no lookout")
	}
	layout, err := Load()
	if err != nil {
		t.Fatal(err)
	}
	gs, err := LoadGoroutines(layout)
	if err != nil {
		t.Fatal(err)
	}
	return gs
}

//go:noinline
func climb(depth int) {
	var pad [128]byte
	if depth == 0 {
		runtime.Gosched()
		return
	}
	climb(depth - 1)
	runtime.KeepAlive(&pad)
}

// Stacks grow, shrink and are freed, and the list grows, under a lookout that never rests. A
// read out of bounds, or a call that needs a processor, ends the program.
func TestALookoutReadsStacksThatMove(t *testing.T) {
	l := listForLookout(t).NewRecorder(TasksIn(make([]atomic.Pointer[int], 1), new(atomic.Uint32)))
	defer l.Close()
	l.Schedule(1, 50*time.Microsecond)
	var stop atomic.Bool
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop.Store(true)
	pprof.Do(t.Context(), pprof.Labels("k", "v"), func(context.Context) {
		wg.Go(func() {
			for n := 1; !stop.Load(); n = n%300 + 1 {
				var batch sync.WaitGroup
				for i := range n {
					batch.Go(func() { climb(i % 100) })
				}
				runtime.GC()
				batch.Wait()
			}
		})
	})
	look, deep, rounds := new(Look), 0, 0
	for deadline := time.Now().Add(time.Minute); deep < 500 || rounds < 100; {
		if !l.Next(look) {
			if time.Sleep(time.Millisecond); time.Now().After(deadline) {
				t.Fatalf("%d deep stacks in %d rounds", deep, rounds)
			}
			continue
		}
		if look.G == 0 {
			rounds++
		}
		climbs := 0
		for _, link := range look.Links[:max(look.Depth, 0)] {
			f, ok := FuncAt(link.Return)
			if !ok {
				t.Fatalf("%#x is no return address: %+v", link.Return, look)
			}
			if strings.HasSuffix(f.Name(), ".climb") {
				climbs++
			}
		}
		if climbs > 20 {
			deep++
		}
	}
}

func TestARecorderAlertsOnlyOfATaskThatLasts(t *testing.T) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(fd)
	written := func(within time.Duration) bool {
		ready := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		for end := time.Now().Add(within); ready[0].Revents == 0 && time.Now().Before(end); {
			_, _ = unix.Poll(ready, 1)
		}
		return ready[0].Revents != 0
	}
	var cursor atomic.Uint32
	slots := make([]atomic.Pointer[int], 8)
	l := listForLookout(t).NewRecorder(TasksIn(slots, &cursor))
	defer l.Close()
	l.Alert(fd)
	l.Schedule(1, time.Millisecond)
	if cursor.Add(21); written(50*time.Millisecond) || !l.Alert(fd) {
		t.Error("an alert came for tasks that were done")
	}
	slots[22%8].Store(new(1))
	if cursor.Add(3); !written(time.Minute) || l.Alert(0) {
		t.Error("no alert came for the task that lasts")
	}
}

func TestASentryWakesOnlyForAMove(t *testing.T) {
	gs := listForLookout(t)
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(fd)
	l := gs.NewSentry(fd)
	defer l.Close()
	woken := func() bool {
		n, _ := unix.Read(fd, make([]byte, 8))
		return n == 8
	}
	// The runtime's own goroutines move now and then.
	for deadline := time.Now().Add(time.Minute); ; woken() {
		before, _, _ := l.Report()
		l.Schedule(0, 0)
		l.Guard(l.Fingerprint(gs.Self(), new([2]int64)), gs.Self(), time.Millisecond)
		time.Sleep(20 * time.Millisecond)
		if rounds, _, moved := l.Report(); !moved && rounds > before && !woken() {
			break
		} else if time.Now().After(deadline) {
			t.Fatal("it never saw a quiet round")
		}
	}
	go func() { <-t.Context().Done() }()
	for deadline := time.Now().Add(time.Minute); !woken(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("a new goroutine did not wake it")
		}
	}
	if _, _, moved := l.Report(); !moved {
		t.Error("it reports no move")
	}
}
