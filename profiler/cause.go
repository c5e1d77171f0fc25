package profiler

import (
	"time"

	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/request/explain"
)

// CauseKind says what a request was doing.
type CauseKind string

// The kinds of causes. Those that can have culprits say who they are.
const (
	CauseMutex        CauseKind = "mutex"         // waited for a Mutex or RWMutex: its holder
	CauseHTTP         CauseKind = "http"          // called over HTTP
	CauseGRPC         CauseKind = "grpc"          // called over gRPC
	CauseDatabase     CauseKind = "database"      // called a database driver
	CauseNetwork      CauseKind = "network"       // waited for any other socket, or a pipe
	CauseDatabasePool CauseKind = "database-pool" // waited for a database/sql connection: the pool's users
	CauseChannel      CauseKind = "channel"       // sent, received or selected: the workers at the other end
	CauseWait         CauseKind = "wait"          // waited for anything else, such as a condition
	CauseRunnable     CauseKind = "runnable"      // waited for a processor: the code that had them
	CauseThrottled    CauseKind = "throttled"     // was held back by the cgroup's CPU quota: the code that used it
	CauseGC           CauseKind = "gc"            // helped the garbage collector: the code that allocated most
	CauseRunning      CauseKind = "running"       // ran in Go
	CauseCgo          CauseKind = "cgo"           // was in C, busy or blocked
	CauseSyscall      CauseKind = "syscall"       // was in a system call
	CauseSleep        CauseKind = "sleep"         // was in time.Sleep
	CauseUnsampled    CauseKind = "unsampled"     // was not seen
	CauseOther        CauseKind = "other"         // the sum of the causes that are too small to list
)

// Cause is one part of a slow request's time.
type Cause struct {
	Kind     CauseKind
	Duration time.Duration
	// Text says all of it in words, as in [SlowRequest.Summary].
	Text string
	// Function is the program's own function that waited or ran, and Call what that had
	// called, such as "net/http.Get" or a function in C. Either may be empty.
	Function, Call string
	// Stack is where most of the time was spent, innermost frame first.
	Stack []Frame
	// Culprits are the code to blame, the main one first. There are none if it is not known.
	Culprits []Culprit
}

// Culprit is code that kept a request waiting.
type Culprit struct {
	// Function is the program's own function, if Stack has one.
	Function string
	// Stack has the innermost frame first. For a mutex it is where that was unlocked.
	Stack []Frame
	// Tags are those that it is known to have had.
	Tags map[string]string
	// Share is its part, from 0 to 1, of the time for which the mutex was held, of the
	// processors' time, and so on.
	Share float64
	// Likely says that the evidence points to it, and does not prove it.
	Likely bool
}

// Frame is one function of a stack. A made-up one has a name in brackets, and no file.
type Frame struct {
	Function string
	File     string
	Line     int
}

func causesOf(causes []explain.Cause) (list []Cause) {
	for _, c := range causes {
		cause := Cause{Kind: CauseKind(c.Kind), Duration: c.Duration, Text: c.Text, Function: c.Function, Call: c.Call, Stack: framesOf(c.Stack)}
		for _, found := range c.Culprits {
			culprit := Culprit{Function: found.Function, Stack: framesOf(found.Stack), Tags: map[string]string{}, Share: found.Share, Likely: found.Likely}
			for _, tag := range found.Tags {
				culprit.Tags[tag.Key] = tag.Value
			}
			cause.Culprits = append(cause.Culprits, culprit)
		}
		list = append(list, cause)
	}
	return list
}

func framesOf(lines []model.Line) (frames []Frame) {
	for _, line := range lines {
		frames = append(frames, Frame{Function: line.Function, File: line.File, Line: int(line.Line)})
	}
	return frames
}
