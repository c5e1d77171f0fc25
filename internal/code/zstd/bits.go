package zstd

import (
	"encoding/binary"
	"math/bits"
)

// input is what is left of a block.
type input []byte

//go:noinline
func (in *input) take(n int) (taken []byte) {
	require(n <= len(*in))
	taken, *in = (*in)[:n], (*in)[n:]
	return taken
}

//go:noinline
func (in *input) number(size int) int { return int(littleEndian(in.take(size))) }

// bitsAt returns up to 32 bits from a position, which are zeros outside the data.
func bitsAt(data []byte, at, n int) int {
	var word uint64
	switch i := at >> 3; {
	case at < 0:
		word = littleEndian(data) << -at
	case i+8 <= len(data):
		word = binary.LittleEndian.Uint64(data[i:]) >> (at & 7)
	case i < len(data):
		word = littleEndian(data[i:]) >> (at & 7)
	}
	return int(word & (1<<n - 1))
}

// backward is a stream of bits that is read from its end.
type backward struct {
	data []byte
	left int // negative if more were read than there are
}

func newBackward(data []byte) backward {
	require(len(data) > 0 && data[len(data)-1] != 0)
	return backward{data, 8*len(data) - 1 - bits.LeadingZeros8(data[len(data)-1])}
}

func (b *backward) read(n uint8) int {
	b.left -= int(n)
	return bitsAt(b.data, b.left, int(n))
}
