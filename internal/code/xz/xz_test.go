package xz

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strings"
	"testing"

	"github.com/selfperf/selfperf/internal/test/testenv"
)

func compress(tb testing.TB, data []byte, flags string) []byte {
	tb.Helper()
	cmd := exec.CommandContext(tb.Context(), testenv.Tool(tb, "xz"), strings.Fields(flags)...)
	cmd.Stdin = bytes.NewReader(data)
	out, err := cmd.Output()
	if err != nil {
		tb.Fatalf("xz %s: %v", flags, err)
	}
	return out
}

// mixed returns text with repeats at all distances, then noise, which is stored as it
// is, and the text again.
func mixed(size int) []byte {
	random := rand.New(rand.NewPCG(1, 2))
	var text, noise []byte
	for len(text) < size {
		text = fmt.Appendf(text, "symbol_%d\x00", random.IntN(1<<random.IntN(20)))
		from := random.IntN(len(text))
		text = append(text, text[from:min(len(text), from+random.IntN(1<<random.IntN(10)))]...)
	}
	for range size {
		noise = append(noise, byte(random.Uint32()))
	}
	return bytes.Join([][]byte{text, noise, text}, nil)
}

func TestAgainstXZ(t *testing.T) {
	for _, data := range [][]byte{{}, {7}, mixed(150 << 10), make([]byte, 3<<20)} {
		for _, flags := range []string{
			"-0 --check=none", "-1 --check=crc32 -T2 --block-size=50000", "-4 --check=sha256",
			"--lzma2=preset=0,lc=0,lp=4,pb=4", "--lzma2=preset=0,lc=4,pb=0",
		} {
			packed := compress(t, data, flags)
			if got, err := Decompress(packed, len(data)); err != nil || !bytes.Equal(got, data) {
				t.Errorf("%d bytes, xz %s: got %d, %v", len(data), flags, len(got), err)
			}
			if _, err := Decompress(packed, len(data)-1); !errors.Is(err, ErrTooLarge) {
				t.Errorf("%d bytes, xz %s, over the limit: %v", len(data), flags, err)
			}
		}
	}
	if _, err := Decompress(compress(t, mixed(100), "--x86 --lzma2=preset=0"), 1<<20); !errors.Is(err, ErrUnsupported) {
		t.Errorf("with another filter: %v", err)
	}
}

func TestDamageNeverGivesOtherBytes(t *testing.T) {
	data, random, refused := mixed(1000), rand.New(rand.NewPCG(3, 4)), 0
	packed := compress(t, data, "-0")
	for i := range 2000 {
		damaged := bytes.Clone(packed)
		if at := random.IntN(len(damaged)); i%4 == 0 {
			damaged = damaged[:at]
		} else {
			damaged[at] ^= 1 << random.IntN(8)
		}
		if got, err := Decompress(damaged, 1<<16); err != nil {
			refused++
		} else if len(got) > 0 && !bytes.Equal(got, data) {
			t.Fatalf("damage %d gave other bytes", i)
		}
	}
	if refused < 1800 {
		t.Errorf("only %d were refused", refused)
	}
}

func FuzzDecompress(f *testing.F) {
	f.Add(compress(f, mixed(200), "-0 --check=none"))
	f.Add(compress(f, mixed(200), "-0 --block-size=300"))
	f.Fuzz(func(t *testing.T, packed []byte) {
		const limit = 1 << 16
		if got, _ := Decompress(packed, limit); cap(got) > limit {
			t.Errorf("got %d bytes", cap(got))
		}
	})
}
