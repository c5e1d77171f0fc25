//go:build amd64 || arm64

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/selfperf/selfperf/internal/test/soak/leak"
	"github.com/selfperf/selfperf/profiler"
)

const dropScenario = "drop-privileges"

var errNotRoot = errors.New("needs root")

// processScenarios use what a process has only one of: its signals, image and user.
func processScenarios() []scenario {
	return []scenario{
		{name: "os-exec", needs: shell, prepare: always(runShell, runShell, compute)},
		{name: "exec", needs: shell, prepare: replaceChildren, selfStarting: true},
		{name: "notify", prepare: notifyOfAll},
		{name: "ignore", prepare: ignoreAndReset, selfStarting: true},
		{name: dropScenario, needs: root, prepare: dropPrivileges},
	}
}

func shell(context.Context, string) error {
	_, err := exec.LookPath("sh")
	return err
}

func root(context.Context, string) error {
	if os.Geteuid() != 0 {
		return errNotRoot
	}
	return nil
}

func runShell(seed uint64) error {
	word := strconv.FormatUint(seed, 10)
	out, err := exec.Command("sh", "-c", "echo "+word).Output()
	return errors.Join(err, want("the shell's output", string(out), word+"\n"))
}

// replacedProgram is no scenario, but a child of one.
const replacedProgram = "replaced"

// replaceChildren compares what a program inherits from one that was profiled with what
// it inherits from one that was not.
func replaceChildren(c *child) ([]step, error) {
	inherited := func(engine profiler.Engine, seed uint64) (string, error) {
		j := c.job
		j.Scenario, j.Engine, j.Slice = replacedProgram, engine, time.Duration(seed%30)*time.Millisecond
		cmd := j.command()
		cmd.Stderr = os.Stderr
		out, err := cmd.Output()
		return string(out), err
	}
	plain, err := inherited("", 0)
	return []step{func(seed uint64) error {
		got, err := inherited(c.Engine, seed)
		c.starts.Add(1)
		return errors.Join(err, want("after exec", got, plain))
	}}, err
}

func (c *child) replaceProgram() error {
	if c.Engine != "" {
		if _, err := profiler.Start(c.options()...); err != nil {
			return err
		}
	}
	if err := c.repeat([]step{compute, compute}); err != nil {
		return err
	}
	return leak.Exec()
}

// await sends a signal to the process, and hangs if it does not come out of the channel.
// Only SIGURG, which the runtime sends too, may come unasked.
func await(signals <-chan os.Signal, sent syscall.Signal) error {
	if err := syscall.Kill(os.Getpid(), sent); err != nil {
		return err
	}
	for {
		if got := <-signals; got == sent {
			return nil
		} else if got != syscall.SIGURG {
			return fmt.Errorf("got the signal %q, which nobody sent", got)
		}
	}
}

// listen subscribes to all signals but the watchdog's. The channel has room for all that
// preemption sends while its reader waits for a processor.
func listen(signals chan os.Signal) {
	signal.Notify(signals)
	signal.Reset(syscall.SIGABRT)
}

const signalRoom = 1 << 16

func notifyOfAll(*child) ([]step, error) {
	signals := make(chan os.Signal, signalRoom)
	listen(signals)
	return []step{compute, growStack, func(seed uint64) error {
		return await(signals, [...]syscall.Signal{syscall.SIGUSR1, syscall.SIGHUP, syscall.SIGURG, syscall.SIGALRM, 40}[seed%5])
	}}, nil
}

// ignoreAndReset changes the handling of signals before Start and after it, in any order.
func ignoreAndReset(c *child) ([]step, error) {
	signals := make(chan os.Signal, signalRoom)
	listen(signals)
	change := func(choice uint64) error {
		switch choice % 4 {
		case 0:
			signal.Reset()
		case 1:
			signal.Ignore(syscall.SIGURG, syscall.SIGPROF, syscall.SIGUSR1)
		case 2:
			listen(signals)
			return errors.Join(await(signals, syscall.SIGUSR1), await(signals, syscall.SIGURG))
		}
		return nil
	}
	return []step{func(seed uint64) error {
		return errors.Join(change(seed), c.profile(func() (err error) {
			for range 4 {
				seed >>= 2
				err = errors.Join(err, change(seed), churnThreads(seed), compute(seed))
			}
			return err
		}))
	}}, nil
}

// dropPrivileges becomes nobody at its first step, and then makes threads.
func dropPrivileges(*child) ([]step, error) {
	drop := sync.OnceValue(becomeNobody)
	return []step{compute, func(seed uint64) error { return errors.Join(drop(), churnThreads(seed)) }}, nil
}
