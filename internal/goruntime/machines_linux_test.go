//go:build amd64 || arm64

package goruntime

import (
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestMachinesTellWhichThreadsRunGo(t *testing.T) {
	l, err := Load()
	if err != nil {
		t.Fatal(err)
	}
	ms, err := LoadMachines(l)
	if err != nil {
		t.Fatal(err)
	}
	runsGo := func(tid int) bool {
		all := ms.Append(nil)
		at := slices.IndexFunc(all, func(m Machine) bool { return int(ms.Thread(m)) == tid })
		if at < 0 {
			t.Fatalf("thread %d is not listed", tid)
		}
		runs, _ := ms.RunsGo(all[at])
		return runs
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if !runsGo(unix.Gettid()) {
		t.Error("this thread seems not to run Go")
	}

	var pipe [2]int
	if err := unix.Pipe(pipe[:]); err != nil {
		t.Fatal(err)
	}
	defer unix.Close(pipe[1])
	tids := make(chan int)
	go func() {
		runtime.LockOSThread()
		tids <- unix.Gettid()
		_, _ = unix.Read(pipe[0], make([]byte, 1))
		unix.Close(pipe[0])
	}()
	for tid := <-tids; runsGo(tid); { // the test's time limit ends this if the call never shows
		runtime.Gosched()
	}
}
