package explain

import (
	"slices"
	"strings"

	"github.com/selfperf/selfperf/internal/request/trail"
)

// clients are the functions through which a program calls another service.
var clients = []struct {
	kind     Kind
	prefixes []string
}{
	{Database, []string{
		"database/sql.", "github.com/jackc/pgx", "github.com/jackc/pgconn", "github.com/lib/pq.", "github.com/go-sql-driver/mysql.",
		"github.com/redis/", "github.com/go-redis/", "github.com/gomodule/redigo/", "github.com/valkey-io/",
		"go.mongodb.org/mongo-driver", "github.com/gocql/gocql.", "github.com/ClickHouse/", "github.com/bradfitz/gomemcache/",
	}},
	{GRPC, []string{
		"google.golang.org/grpc.(*ClientConn).", "google.golang.org/grpc.(*clientStream).", "google.golang.org/grpc.invoke",
	}},
	{HTTP, []string{
		"net/http.(*Client).", "net/http.(*Transport).", "net/http.(*persistConn).", "net/http.(*bodyEOFSignal).",
		"net/http.http2transportResponseBody.", "net/http.(*http2ClientConn).", "net/http.(*http2clientStream).",
		"net/http/internal/http2.transportResponseBody.", "net/http/internal/http2.(*ClientConn).",
		"net/http/internal/http2.(*clientStream).", "golang.org/x/net/http2.transportResponseBody.",
		"golang.org/x/net/http2.(*Transport).", "golang.org/x/net/http2.(*ClientConn).",
		"github.com/valyala/fasthttp.(*HostClient).",
	}},
}

// client returns the outermost call of a client that the program made last, and its kind.
func (s *named) client() (at int, kind Kind) {
	at = -1
	for i := range s.lines {
		for _, c := range clients {
			if hasPrefix(s.lines[i].Function, c.prefixes) && (at < 0 || c.kind == kind || !slices.Contains(s.owners[at:i], ownerProgram)) {
				at, kind = i, c.kind
			}
		}
	}
	return at, kind
}

// classify says what a segment is a part of. The result has no duration.
func (e *explainer) classify(segment trail.Segment) Cause {
	s := e.known[segment.Stack]
	c := Cause{Kind: kindOf(segment.State, s), Stack: s.lines}
	from := 0
	switch c.Kind {
	case Network, Channel, Wait, Cgo, Syscall, Sleep:
		at, kind := s.client()
		// Code of the program's beneath a client is a driver, a transport or a callback. Of
		// those, only the callback is likely to sleep or call C for reasons of its own.
		callback := at >= 0 && slices.Contains(s.owners[:at], ownerProgram) && !strings.HasPrefix(s.function(at), "database/sql.")
		if at >= 0 && (!callback || c.Kind == Network || c.Kind == Channel) {
			c.Kind, from = kind, at+1
		} else if c.Kind != Network && s.find("net.(*Resolver).", "net.(*Dialer).") >= 0 {
			c.Kind = Network
		}
	case DatabasePool:
		from = s.find("database/sql.")
	}
	own := s.own(from)
	c.Function, c.under = s.function(own), s.caller(own, true)
	if own > 0 && s.owners[own-1] > ownerProfiler {
		c.Call = s.function(own - 1)
	}
	if c.Kind == Cgo {
		c.Call = s.inC()
	}
	return c
}

func kindOf(state trail.State, s *named) Kind {
	// The function that blocks is among the first few, beneath those of the runtime.
	blocksIn := func(prefixes ...string) bool {
		at := slices.IndexFunc(s.owners, func(o owner) bool { return o > ownerRuntime })
		for at >= 0 && strings.HasPrefix(s.function(at), "sync.runtime_") {
			at++
		}
		return hasPrefix(s.function(at), prefixes)
	}
	switch {
	case !slices.ContainsFunc(s.owners, func(o owner) bool { return o != ownerNone }) && state != trail.Running && state != trail.Runnable && state != trail.GC:
		return Unsampled
	case state == trail.Runnable:
		return Runnable
	case state == trail.GC, s.find("runtime.gcAssistAlloc", "runtime.gcStart", "runtime.GC") >= 0:
		return GC
	case state == trail.Lock && blocksIn("sync.(*Mutex).", "sync.(*RWMutex)."):
		return Mutex
	case state == trail.Channel && blocksIn("database/sql.(*DB).conn"):
		return DatabasePool
	case state == trail.Running && blocksIn("syscall.", "golang.org/x/sys/unix."):
		return Syscall
	case state == trail.Running && s.inC() != "":
		return Cgo
	}
	switch state {
	case trail.Running:
		return Running
	case trail.Network:
		return Network
	case trail.Channel:
		return Channel
	case trail.Sleep:
		return Sleep
	case trail.Syscall:
		return Syscall
	case trail.Cgo:
		return Cgo
	}
	return Wait
}

// inC returns the function in C that the innermost Go code has called, or "".
func (s *named) inC() string {
	at := slices.IndexFunc(s.owners, func(o owner) bool { return o > ownerRuntime })
	_, name, _ := strings.Cut(s.function(at), "._Cfunc_")
	if name == "" {
		_, name, _ = strings.Cut(s.function(at), "._C2func_")
	}
	return name
}
