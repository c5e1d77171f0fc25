package host

import (
	"slices"
	"testing"
)

func TestParseRelease(t *testing.T) {
	for release, want := range map[string][]int{
		"6.1.37-1 (2023-07-03)": {6, 1, 37}, "5.15.0.2": {5, 15, 0}, "6.4-rc1.7": {6, 4, 0}, "7": {7, 0, 0}, "": {0, 0, 0}, "v6.1": {0, 0, 0},
	} {
		if got := ParseRelease(release); !slices.Equal(got, want) {
			t.Errorf("%q: got %v, want %v", release, got, want)
		}
	}
}
