package zstd

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/selfperf/selfperf/internal/test/testenv"
)

func compress(tb testing.TB, data []byte, flags string) []byte {
	tb.Helper()
	cmd := exec.CommandContext(tb.Context(), testenv.Tool(tb, "zstd"), strings.Fields(flags)...)
	cmd.Stdin = bytes.NewReader(data)
	out, err := cmd.Output()
	if err != nil {
		tb.Fatalf("zstd %s: %v", flags, err)
	}
	return out
}

func decompress(packed []byte) ([]byte, error) {
	return io.ReadAll(io.LimitReader(NewReader(bytes.NewReader(packed)), 16<<20))
}

// program returns some of the test's own binary, which has text, tables and compressed parts.
func program(tb testing.TB) []byte {
	data, err := os.ReadFile(os.Args[0])
	if err != nil {
		tb.Fatal(err)
	}
	return data[:min(len(data), 3<<20)]
}

func TestAgainstZstd(t *testing.T) {
	whole, random := program(t), rand.New(rand.NewPCG(1, 2))
	few := make([]byte, 300<<10)
	for i := range few {
		few[i] = byte(random.IntN(1 + i>>16))
	}
	inputs := [][]byte{{}, {7}, whole, few, make([]byte, 1<<20), bytes.Repeat([]byte("ab"), 1<<17)}
	for range 30 {
		inputs = append(inputs, whole[random.IntN(len(whole)/2):][:random.IntN(1<<random.IntN(17))])
	}
	for _, data := range inputs {
		for _, flags := range []string{"--fast=3", "-3 --no-check", "-15", "-9 --zstd=wlog=10", fmt.Sprint("-5 --stream-size=", len(data))} {
			if got, err := decompress(compress(t, data, flags)); err != nil || !bytes.Equal(got, data) {
				t.Errorf("%d bytes, zstd %s: got %d, %v", len(data), flags, len(got), err)
			}
		}
	}
}

func TestFramesFollowEachOther(t *testing.T) {
	skipped := []byte{0x53, 0x2a, 0x4d, 0x18, 2, 0, 0, 0, 'n', 'o'}
	if got, err := decompress(slices.Concat(compress(t, []byte("one "), "-1"), skipped, compress(t, []byte("two"), "-1"))); string(got) != "one two" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestMemoryIsBoundedByTheWindow(t *testing.T) {
	r := NewReader(bytes.NewReader(compress(t, make([]byte, 64<<20), "-1 --long=27")))
	if n, err := io.Copy(io.Discard, r); n != 64<<20 || err != nil || cap(r.(*reader).out) > maxWindow*3/2 {
		t.Errorf("%d bytes with room for %d: %v", n, cap(r.(*reader).out), err)
	}
}

func TestDamageIsNoticed(t *testing.T) {
	data, random := program(t)[4<<10:][:6<<10], rand.New(rand.NewPCG(1, 2))
	packed := compress(t, data, "-15 --zstd=wlog=11")
	for range 5000 {
		damaged := slices.Clone(packed)
		damaged[random.IntN(len(damaged))] = byte(random.Uint32())
		if got, err := decompress(damaged); err == nil && !bytes.Equal(got, data) {
			t.Fatalf("%x passed for whole", damaged)
		}
	}
	for n := 1; n < len(packed); n += 7 {
		if _, err := decompress(packed[:n]); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("the first %d bytes: %v", n, err)
		}
	}
}

func FuzzReader(f *testing.F) {
	for _, size := range []int{10, 300, 3000} {
		f.Add(compress(f, program(f)[4<<10:][:size], "-15 --no-check"))
	}
	f.Fuzz(func(t *testing.T, packed []byte) {
		if _, err := decompress(packed); err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Error(err)
		}
	})
}
