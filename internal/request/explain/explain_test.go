package explain

import (
	"strings"
	"testing"
	"time"

	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/request/trail"
	"github.com/selfperf/selfperf/internal/sample"
)

// functions names each frame by its address.
type functions []string

func (fs *functions) stack(names ...string) *trail.Stack {
	s := new(trail.Stack)
	for _, name := range names {
		s.Frames, *fs = append(s.Frames, sample.Frame{Kind: sample.Go, Addr: uint64(len(*fs))}), append(*fs, name)
	}
	return s
}

func (fs *functions) Symbolize(frames []sample.Frame, _ [][]int32) (locations []model.Location, _ []model.Mapping) {
	for _, f := range frames {
		locations = append(locations, model.Location{Type: model.Go, Lines: []model.Line{{Function: (*fs)[f.Addr]}}})
	}
	return locations, nil
}

const ms = int64(time.Millisecond)

func TestSummaries(t *testing.T) {
	fs := new(functions)
	render, hog := fs.stack("main.render"), fs.stack("main.resize")
	lock := fs.stack("runtime.gopark", "sync.(*Mutex).Lock", "main.lookUp")
	held := func(proven bool) *trail.Blame {
		return &trail.Blame{Total: 1, Suspects: []trail.Suspect{{Stack: fs.stack("sync.(*Mutex).Unlock", "main.reload"), Weight: 1, Proven: proven}}}
	}
	var hogging []trail.Sample
	for i := range int64(30) {
		hogging = append(hogging, trail.Sample{Time: 1 + 10*i*ms, Value: 10 * ms, Stack: hog})
	}
	lane := func(segments ...trail.Segment) []*trail.Lane { return []*trail.Lane{{Segments: segments}} }
	for want, r := range map[string]Request{
		"GET /cart 405 ms: 381 ms waiting for a mutex in main.lookUp, held by main.reload; 24 ms running in main.render": {
			Name: "GET /cart", Lanes: lane(
				trail.Segment{End: 24 * ms, State: trail.Running, Stack: render},
				trail.Segment{Begin: 24 * ms, End: 405 * ms, State: trail.Lock, Stack: lock, Blame: held(true)}),
		},
		`"a\nb" 100 ms: 100 ms waiting for a mutex in main.lookUp, likely held by main.reload`: {
			Name: "a\nb", Lanes: lane(trail.Segment{End: 100 * ms, State: trail.Lock, Stack: lock, Blame: held(false)}),
		},
		"request 300 ms: 200 ms throttled by the cgroup's CPU quota, used up by main.resize; 100 ms running in main.render": {
			Lanes: lane(trail.Segment{End: 300 * ms, State: trail.Running, Stack: render}),
			CPU:   100 * time.Millisecond, Throttled: 250 * time.Millisecond, Neighbours: hogging,
		},
		"request 50 ms: 50 ms [unsampled]": {Lanes: lane(trail.Segment{End: 50 * ms})},
	} {
		summary, causes := Explain(&r, fs)
		var sum time.Duration
		for _, c := range causes {
			sum += c.Duration
		}
		if summary != want || int64(sum) != r.Lanes[0].End() || strings.Contains(summary, "\n") {
			t.Errorf("got  %s\nwant %s\nwith causes of %v", summary, want, sum)
		}
	}
}
