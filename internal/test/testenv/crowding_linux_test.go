package testenv

import (
	"strings"
	"testing"
	"time"
)

func TestCrowdingTakesEvidence(t *testing.T) {
	const ms = time.Millisecond
	own := func(waited time.Duration) map[string]schedstat { return map[string]schedstat{"1": {900 * ms, waited}} }
	for name, c := range map[string]struct {
		after counters
		want  string
	}{
		"quiet":                {counters{threads: own(19 * ms)}, ""},
		"only others wait":     {counters{threads: own(0), pressure: 900 * ms}, ""},
		"our threads wait":     {counters{threads: own(20 * ms)}, "waited 20ms"},
		"stolen time":          {counters{threads: own(0), stolen: 30 * ms}, "30ms were stolen"},
		"a child did the work": {counters{pressure: 300 * ms}, "waited 300ms"},
		"pages moved":          {counters{threads: own(0), moved: 512}, "512 pages"},
	} {
		c.after.at, c.after.cpu = time.Time{}.Add(time.Second), time.Second
		if got := c.after.crowdingSince(counters{}); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
	if c := readCounters(); len(c.threads) == 0 || c.cpu == 0 {
		t.Errorf("this process has the counters %+v", c)
	}
}
