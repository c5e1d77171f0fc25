// Package zstd decompresses Zstandard (RFC 8878), as far as debug sections use it: without
// dictionaries. It trusts nothing in its input.
//
// The standard library's decoder can be reached only through all of debug/elf.
package zstd

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"slices"
)

const (
	frameMagic, skippableMagic = 0xfd2fb528, 0x184d2a50

	maxBlock = 128 << 10
	// maxWindow is how far back a match may reach, whatever a frame asks for. It is what the
	// format expects of every decoder.
	maxWindow = 8 << 20
)

// ErrDamaged is the error for input that is not Zstandard, or needs more than is supported.
var ErrDamaged = errors.New("damaged zstd data")

// failure is the panic with which the decoder gives up.
type failure struct{ err error }

func require(condition bool) {
	if !condition {
		panic(failure{ErrDamaged})
	}
}

type reader struct {
	in  *bufio.Reader
	err error

	out    []byte // the window, and then what has not been read yet
	unread int    // bytes at the end of out

	frame
	block, literals []byte
}

// frame is the state that lasts from one block to the next.
type frame struct {
	open, checked bool
	window        int
	hash          xxhash
	recent        [3]int // offsets
	huffman       []symbolEntry
	tables        [3][]stateEntry
}

// NewReader returns what the frames in r hold. A frame's checksum is verified with its last block.
func NewReader(r io.Reader) io.Reader { return &reader{in: bufio.NewReader(r)} }

func (r *reader) Read(p []byte) (int, error) {
	for r.unread == 0 && r.err == nil {
		r.advance()
	}
	if r.unread == 0 {
		return 0, r.err
	}
	n := copy(p, r.out[len(r.out)-r.unread:])
	r.unread -= n
	return n, nil
}

func (r *reader) advance() {
	defer func() {
		if why := recover(); why != nil {
			r.err = why.(failure).err
		}
	}()
	if r.open {
		r.readBlock()
	} else if _, r.err = r.in.Peek(1); r.err == nil {
		r.readHeader()
	}
}

// take returns bytes that are good until the next call.
func (r *reader) take(n int) []byte {
	r.block = slices.Grow(r.block[:0], n)[:n]
	if _, err := io.ReadFull(r.in, r.block); errors.Is(err, io.EOF) {
		panic(failure{io.ErrUnexpectedEOF})
	} else if err != nil {
		panic(failure{err})
	}
	return r.block
}

// littleEndian reads up to eight bytes.
func littleEndian(b []byte) uint64 {
	var whole [8]byte
	copy(whole[:], b)
	return binary.LittleEndian.Uint64(whole[:])
}

//go:noinline
func (r *reader) number(size int) uint64 { return littleEndian(r.take(size)) }

func (r *reader) readHeader() {
	magic := r.number(4)
	if magic&^0xf == skippableMagic {
		for left := r.number(4); left > 0; left -= min(left, maxBlock) {
			r.take(int(min(left, maxBlock)))
		}
		return
	}
	require(magic == frameMagic)
	flags := r.number(1)
	const single, reserved, checksum = 0x20, 0x08, 0x04
	var window uint64
	if flags&single == 0 {
		code := r.number(1)
		window = (8 + code&7) << (7 + code>>3)
	}
	dictionary := r.number(1 << (flags & 3) >> 1)
	require(flags&reserved == 0 && dictionary == 0)
	if sizeLen := 1 << (flags >> 6); flags&single != 0 {
		window = min(r.number(sizeLen), maxWindow) + 256 // which is left out of a size of two bytes
	} else if sizeLen > 1 {
		r.take(sizeLen)
	}
	r.frame = frame{open: true, checked: flags&checksum != 0, window: int(min(window, maxWindow)), hash: newHash(), recent: [3]int{1, 4, 8}}
	r.out = r.out[:0]
}

func (r *reader) readBlock() {
	if slack := max(r.window/8, maxBlock); len(r.out) >= r.window+slack {
		r.out = r.out[:copy(r.out, r.out[len(r.out)-r.window:])]
	}
	const raw, repeated, compressed = 0, 1, 2
	header, start := int(r.number(3)), len(r.out)
	last, kind, size := header&1 != 0, header>>1&3, header>>3
	require(size <= maxBlock && kind <= compressed)
	switch kind {
	case raw:
		r.out = append(r.out, r.take(size)...)
	case repeated:
		r.out = appendRun(r.out, r.take(1)[0], size)
	case compressed:
		in := input(r.take(size))
		r.readLiterals(&in)
		r.readSequences(&in)
	}
	if r.checked {
		r.hash.write(r.out[start:])
		require(!last || uint32(r.number(4)) == uint32(r.hash.sum()))
	}
	r.open, r.unread = !last, len(r.out)-start
}

func appendRun(dst []byte, b byte, n int) []byte {
	for range n {
		dst = append(dst, b)
	}
	return dst
}
