package labels

import (
	"slices"
	"strings"

	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/sample"
)

// sharedLoops are the functions with which libraries begin goroutines that serve all requests.
// Such a goroutine has the labels of the one request that happened to open its connection.
var sharedLoops = []string{
	"net/http.(*persistConn).readLoop",
	"net/http.(*persistConn).writeLoop",
	"net/http.(*http2ClientConn).readLoop",
	"net/http/internal/http2.(*ClientConn).readLoop",
	"golang.org/x/net/http2.(*ClientConn).readLoop",
	"google.golang.org/grpc.(*addrConn).",
	"google.golang.org/grpc/internal/transport.(*http2Client).",
	"google.golang.org/grpc/internal/transport.NewHTTP2Client.func",
	"google.golang.org/grpc/internal/transport.newHTTP2Client.func",
	"google.golang.org/grpc/internal/grpcsync.(*CallbackSerializer).run",
	"google.golang.org/grpc/internal/resolver/dns.(*dnsResolver).watcher",
	"database/sql.(*DB).connectionOpener",
	"database/sql.(*DB).connectionCleaner",
	"github.com/go-sql-driver/mysql.(*mysqlConn).startWatcher.func",
	"github.com/jackc/pgx/v5/pgconn/internal/bgreader.",
	"github.com/jackc/pgx/v5/pgxpool.(*Pool).backgroundHealthCheck",
}

// rootFrames is how many frames lie at most between the end of a stack and the function with
// which its goroutine began: runtime.goexit, the go statement's wrapper, and that function.
const rootFrames = 3

// maxRoots bounds the addresses that a [Shared] remembers.
const maxRoots = 4096

// Shared knows the goroutines that libraries share among requests. Its zero value is ready.
type Shared struct{ known map[uint64]bool }

// Has says whether a stack is that of such a goroutine.
func (s *Shared) Has(frames []sample.Frame) bool {
	for _, frame := range frames[max(0, len(frames)-rootFrames):] {
		if frame.Kind != sample.Go {
			continue
		}
		shared, ok := s.known[frame.Addr]
		if !ok {
			if f, ok := goruntime.FuncAt(frame.Addr); ok {
				shared = slices.ContainsFunc(sharedLoops, func(loop string) bool { return strings.HasPrefix(f.Name(), loop) })
			}
			if s.known == nil || len(s.known) == maxRoots {
				s.known = map[uint64]bool{}
			}
			s.known[frame.Addr] = shared
		}
		if shared {
			return true
		}
	}
	return false
}
