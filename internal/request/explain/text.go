package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/selfperf/selfperf/internal/model"
)

// Bounds on the length of a summary.
const (
	maxListed   = 4
	leastShare  = 50 // a cause is listed from one part in so many of the duration
	maxTags     = 3
	maxTagRunes = 64
)

func summarize(name string, duration time.Duration, causes []Cause) string {
	var listed []string
	rest := duration
	for i, c := range causes {
		if i == 0 || (len(listed) < maxListed && c.Kind != Other && c.Duration >= duration/leastShare) {
			listed, rest = append(listed, c.Text), rest-c.Duration
		}
	}
	if rest > 0 && rest >= duration/leastShare {
		listed = append(listed, milliseconds(rest)+" elsewhere")
	}
	return plain(cmp.Or(name, "request")) + " " + milliseconds(duration) + ": " + strings.Join(listed, "; ")
}

func milliseconds(d time.Duration) string {
	if ms := d.Seconds() * 1000; ms < 9.95 {
		return strconv.FormatFloat(ms, 'g', 2, 64) + " ms"
	}
	return strconv.FormatInt(d.Round(time.Millisecond).Milliseconds(), 10) + " ms"
}

// plain quotes text from outside if it could break a line of a log, or pass for more of it.
func plain(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) || r == ';' || r == '"' }) {
		return strconv.Quote(text)
	}
	return text
}

// phrase is the words for a kind: what the request did, what leads to its function, and what
// leads to its culprit.
type phrase struct{ did, in, by string }

var phrases = map[Kind]phrase{
	Mutex:        {"waiting for a mutex", "in", "held by"},
	HTTP:         {"in an HTTP call", "from", ""},
	GRPC:         {"in a gRPC call", "from", ""},
	Database:     {"in a database call", "from", ""},
	Network:      {"waiting for the network", "in", ""},
	DatabasePool: {"waiting for a database connection", "in", "used by"},
	Channel:      {"waiting on a channel", "in", "for workers busy in"},
	Wait:         {"waiting", "in", ""},
	Runnable:     {"waiting for a processor", "in", "taken by"},
	Throttled:    {"throttled by the cgroup's CPU quota", "", "used up by"},
	GC:           {"helping the garbage collector", "in", "for memory allocated by"},
	Running:      {"running", "in", ""},
	Cgo:          {"in C", "called from", ""},
	Syscall:      {"in a system call", "from", ""},
	Sleep:        {"sleeping", "in", ""},
	Unsampled:    {"[unsampled]", "", ""},
	Other:        {"elsewhere", "", ""},
}

func (c *Cause) describe() string {
	words := phrases[c.Kind]
	text := milliseconds(c.Duration) + " " + words.did
	if c.Call != "" && (c.Kind == Cgo || c.Kind == Syscall || c.Kind == Wait || c.Kind == Network) {
		text += " (" + c.Call + ")"
	}
	if c.Function != "" {
		text += " " + words.in + " " + withCaller(c.Function, c.under)
	} else if c.Kind == Running {
		text += " [unsampled]"
	}
	if len(c.Culprits) == 0 {
		return text
	}
	culprit := &c.Culprits[0]
	if text += ", "; culprit.Likely {
		text += "likely "
	}
	return text + words.by + " " + withCaller(culprit.Function, culprit.under) + culprit.details()
}

func withCaller(function, caller string) string {
	if caller == "" {
		return function
	}
	return function + " under " + caller
}

// details returns the share, unless it is nearly all, and a few tags.
func (c *Culprit) details() string {
	var list []string
	if c.Share < usualTag {
		list = append(list, fmt.Sprintf("%.0f%%", 100*c.Share))
	}
	tags := slices.DeleteFunc(slices.Clone(c.Tags), func(t model.Tag) bool {
		return t.Key == model.SpanIDKey || t.Key == model.TraceIDKey
	})
	for _, tag := range tags[:min(len(tags), maxTags)] {
		list = append(list, plain(shorten(tag.Key))+"="+plain(shorten(tag.Value)))
	}
	if len(list) == 0 {
		return ""
	}
	return " (" + strings.Join(list, ", ") + ")"
}

func shorten(text string) string {
	if runes := []rune(text); len(runes) > maxTagRunes {
		return string(runes[:maxTagRunes-1]) + "…"
	}
	return text
}
