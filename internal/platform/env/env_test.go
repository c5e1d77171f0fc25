package env

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func check[T comparable](t *testing.T, parse func(string) (T, error), good map[string]T, bad map[string]string) {
	t.Helper()
	for typed, want := range good {
		if got, err := parse(Clean(typed)); got != want || err != nil {
			t.Errorf("%q is read as %v, %v; want %v", typed, got, err, want)
		}
	}
	for typed, want := range bad {
		if got, err := parse(Clean(typed)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q is read as %v, %v; want an error that begins with %q", typed, got, err, want)
		}
	}
}

func TestClean(t *testing.T) {
	check(t, func(s string) (string, error) { return s, nil }, map[string]string{
		" a\r\n": "a", `" a "`: "a", "'a'": "a", "“a”": "a", `"`: `"`, `"a`: `"a`, `"a","b"`: `"a","b"`, `""`: "",
	}, nil)
}

func TestDuration(t *testing.T) {
	const ten = 10 * time.Second
	check(t, Duration, map[string]time.Duration{
		"10s": ten, "10 s": ten, "10S": ten, `"10s"`: ten, "10s\r": ten, "10s,": ten, "10 Seconds": ten, "10\u00a0sec": ten,
		"1m 30s": 9 * ten, "1,5 min": 9 * ten, "0": 0, "250 MS": time.Second / 4, "-1s": -time.Second,
	}, map[string]string{"10": "did you mean 10s?", "1,000ms": "did you mean 1000ms?", "soon": "give", "1m30": "give", "": "give"})
}

func TestBytes(t *testing.T) {
	check(t, Bytes, map[string]int64{
		"500MB": 500e6, "500 mb": 500e6, "1.5G": 15e8, "256Mi": 256 << 20, "'2 GiB'": 2 << 30, "1000000": 1e6, "64kB": 64e3, "900B": 900, "0": 0,
	}, map[string]string{"500": "did you mean 500MB?", "5 pages": "give", "-1MB": "give", "1e99": "give", "9999999TB": "give", "1km": "give", "MB": "give"})
}

func TestShare(t *testing.T) {
	check(t, Share, map[string]float64{"1%": .01, "1 %": .01, "0.01": .01, "0,5%": .005, ".02": .02, "0,010": .01, "100%": 1},
		map[string]string{"1": "did you mean 1%?", "5": "did you mean 5%?", "NaN": "give", "low": "give"})
}

func TestBool(t *testing.T) {
	check(t, Bool, map[string]bool{"TRUE": true, `"false"`: false, "Off": false, "1": true}, map[string]string{"flase": "give"})
}

func TestWhatGoPrintsIsReadBack(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		d, size := time.Duration(r.Int64N(1<<r.IntN(50))), r.Int64N(1<<20)
		check(t, Duration, map[string]time.Duration{d.String(): d}, nil)
		check(t, Bytes, map[string]int64{fmt.Sprint(size, " KiB"): size << 10}, nil)
	}
}

func FuzzValues(f *testing.F) {
	f.Add("1,5 GiB")
	f.Fuzz(func(t *testing.T, value string) {
		if d, err := Duration(value); err == nil {
			check(t, Duration, map[string]time.Duration{d.String(): d}, nil)
		}
		if n, err := Bytes(value); n < 0 || n > 0 && err != nil {
			t.Errorf("%q is %d bytes, %v", value, n, err)
		}
	})
}
