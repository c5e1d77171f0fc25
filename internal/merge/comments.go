package merge

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/selfperf/selfperf/internal/model"
)

// What a comparison must know of a profile travels in its comments, which survive in a pprof
// file. A counter is a comment of the form "name: 123". Users keep files, so these stay.
const (
	unrecorded = "milliseconds that were not recorded"
	resampled  = "the value that a resampled stack stands for"
)

// mostComments bounds the comments of a sum, which could differ in each part.
const mostComments = 32

// Comments merges the comments of profiles: it adds up counters, and keeps other lines once.
type Comments struct {
	lines    []string
	counters []counter
}

type counter struct {
	name  string
	value int64
}

func parseCounter(line string) (counter, bool) {
	name, text, _ := strings.Cut(line, ": ")
	if text == "" || text[len(text)-1] > '9' {
		return counter{}, false
	}
	value, err := strconv.ParseInt(text, 10, 64)
	return counter{name, value}, err == nil
}

// IsCounter reports whether a comment is one that adds up.
func IsCounter(line string) bool {
	_, ok := parseCounter(line)
	return ok
}

// Add takes the comments of one profile.
func (c *Comments) Add(lines []string) {
	for _, line := range lines {
		if one, ok := parseCounter(line); ok {
			c.count(one.name, one.value)
		} else if len(c.lines) < mostComments && !slices.Contains(c.lines, line) {
			c.lines = append(c.lines, line)
		}
	}
}

func (c *Comments) count(name string, value int64) {
	switch at := slices.IndexFunc(c.counters, func(other counter) bool { return other.name == name }); {
	case at >= 0 && name == resampled:
		c.counters[at].value = max(c.counters[at].value, value)
	case at >= 0:
		c.counters[at].value += value
	case len(c.counters) < mostComments:
		c.counters = append(c.counters, counter{name, value})
	}
}

// Lines returns the merged comments.
func (c *Comments) Lines() []string {
	lines := slices.Clone(c.lines)
	for _, one := range c.counters {
		lines = append(lines, fmt.Sprintf("%s: %d", one.name, one.value))
	}
	return lines
}

func counterOf(p *model.Profile, name string) int64 {
	for _, line := range p.Comments {
		if one, ok := parseCounter(line); ok && one.name == name {
			return one.value
		}
	}
	return 0
}

// Requests returns how many requests the program served during p, or 0 if that is unknown.
func Requests(p *model.Profile) int64 { return counterOf(p, model.RequestsCounter) }

// Recorded returns the length of p without its gaps.
func Recorded(p *model.Profile) time.Duration {
	return p.Duration - time.Duration(counterOf(p, unrecorded))*time.Millisecond
}

// Resampled returns the largest value that [Resample] has given a stack of p, or 0.
func Resampled(p *model.Profile) int64 { return counterOf(p, resampled) }
