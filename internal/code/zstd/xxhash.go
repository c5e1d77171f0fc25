package zstd

import (
	"encoding/binary"
	"math/bits"
)

const prime1, prime2, prime3, prime4, prime5 uint64 = 0x9e3779b185ebca87, 0xc2b2ae3d27d4eb4f, 0x165667b19e3779f9, 0x85ebca77c2b2ae63, 0x27d4eb2f165667c5

// xxhash is XXH64 with a seed of 0.
type xxhash struct {
	lanes  [4]uint64
	stripe [32]byte // the part of one that has come
	size   uint64
}

func newHash() xxhash {
	first := prime1 // not a constant, so that it may overflow
	return xxhash{lanes: [4]uint64{first + prime2, prime2, 0, -first}}
}

func round(lane, word uint64) uint64 { return bits.RotateLeft64(lane+word*prime2, 31) * prime1 }

func (h *xxhash) write(data []byte) {
	for len(data) > 0 {
		n := copy(h.stripe[h.size%32:], data)
		if data, h.size = data[n:], h.size+uint64(n); h.size%32 == 0 {
			for i := range h.lanes {
				h.lanes[i] = round(h.lanes[i], binary.LittleEndian.Uint64(h.stripe[8*i:]))
			}
		}
	}
}

func (h *xxhash) sum() uint64 {
	sum := prime5
	if h.size >= 32 {
		sum = 0
		for i, by := range [4]int{1, 7, 12, 18} {
			sum += bits.RotateLeft64(h.lanes[i], by)
		}
		for _, lane := range h.lanes {
			sum = (sum^round(0, lane))*prime1 + prime4
		}
	}
	sum += h.size
	rest := h.stripe[:h.size%32]
	for ; len(rest) >= 8; rest = rest[8:] {
		sum = bits.RotateLeft64(sum^round(0, binary.LittleEndian.Uint64(rest)), 27)*prime1 + prime4
	}
	if len(rest) >= 4 {
		sum, rest = bits.RotateLeft64(sum^uint64(binary.LittleEndian.Uint32(rest))*prime1, 23)*prime2+prime3, rest[4:]
	}
	for _, b := range rest {
		sum = bits.RotateLeft64(sum^uint64(b)*prime5, 11) * prime1
	}
	sum = (sum ^ sum>>33) * prime2
	sum = (sum ^ sum>>29) * prime3
	return sum ^ sum>>32
}
