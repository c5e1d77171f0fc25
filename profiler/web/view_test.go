package web

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/internal/model"
)

func randomProfile(random *rand.Rand, samples, functions, depth int) *model.Profile {
	p := &model.Profile{Event: "cpu"}
	for range functions {
		location := model.Location{Type: model.Go, Mapping: model.NoMapping}
		for range 1 + random.IntN(2) {
			location.Lines = append(location.Lines, model.Line{Function: fmt.Sprint("f", random.IntN(functions))})
		}
		p.Locations = append(p.Locations, location)
	}
	for range samples {
		s := model.Sample{Count: 1, Value: random.Int64N(100)}
		for range random.IntN(depth) {
			s.Stack = append(s.Stack, random.Int32N(int32(functions)))
		}
		// The tags a=bc and ab=c are equal when joined.
		s.Tags = [][]model.Tag{nil, {{Key: "a", Value: "bc"}}, {{Key: "ab", Value: "c"}}}[random.IntN(3)]
		s.Hits = []model.Hit{{Offset: time.Duration(random.IntN(10)), Value: s.Value}}
		p.Samples = append(p.Samples, s)
	}
	return p
}

func TestViewKeepsEverySample(t *testing.T) {
	for seed := range uint64(50) {
		p := randomProfile(rand.New(rand.NewPCG(seed, 0)), 100, 4, 6)
		want := map[string]int64{}
		for _, s := range p.Samples {
			var names []string
			for _, location := range s.Stack {
				for _, line := range p.Locations[location].Lines {
					names = append(names, line.Function)
				}
			}
			slices.Reverse(names)
			want[fmt.Sprint(names, s.Tags, s.Hits[0].Offset)] += s.Value
		}

		v, got := newProfileView(p), map[string]int64{}
		var stack []int32
		for sample, rest := 0, v.Stacks; len(rest) > 0; sample++ {
			stack = append(stack[:rest[0]], rest[2:2+rest[1]]...)
			rest = rest[2+rest[1]:]
			var names []string
			for _, location := range stack {
				for _, line := range v.Locations[location].Lines {
					names = append(names, v.Functions[line[0]].Name)
				}
			}
			var tags []model.Tag
			for _, pair := range v.TagSets[v.TagSet[sample]] {
				tags = append(tags, model.Tag{Key: pair[0], Value: pair[1]})
			}
			got[fmt.Sprint(names, tags, v.Hits.Offset[slices.Index(v.Hits.Sample, int32(sample))])] += v.Values[sample]
		}
		if !maps.Equal(got, want) {
			t.Fatalf("seed %d: got %v, want %v", seed, got, want)
		}
	}
}

func writeHTML(t *testing.T, batch *exporter.Batch) string {
	t.Helper()
	var page strings.Builder
	if err := WriteHTML(&page, batch); err != nil {
		t.Fatal(err)
	}
	return page.String()
}

func TestNamesAddNoMarkup(t *testing.T) {
	plain, hostile := writeHTML(t, nil), writeHTML(t, batchOf(`</script><!--<img onerror=x>`))
	if got, want := strings.Count(hostile, "<"), strings.Count(plain, "<"); got != want {
		t.Errorf("the page has %d angle brackets, and %d without a profile", got, want)
	}
}

func TestEveryAssetIsInThePage(t *testing.T) {
	page := writeHTML(t, nil)
	err := fs.WalkDir(assets, ".", func(path string, file fs.DirEntry, err error) error {
		if err == nil && !file.IsDir() && !strings.Contains(page, readAssets(strings.TrimPrefix(path, "assets/"))) {
			t.Errorf("%s is not in the page", path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestWriteHTMLReportsErrors(t *testing.T) {
	r, w := io.Pipe()
	r.Close()
	if err := WriteHTML(w, batchOf("cpu")); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

func BenchmarkWriteHTML(b *testing.B) {
	p := randomProfile(rand.New(rand.NewPCG(1, 2)), 50_000, 5000, 40)
	batch := (*exporter.Batch)(model.Seal(&model.Batch{Profiles: []*model.Profile{p}}))
	b.ReportAllocs()
	for b.Loop() {
		if err := WriteHTML(io.Discard, batch); err != nil {
			b.Fatal(err)
		}
	}
}
