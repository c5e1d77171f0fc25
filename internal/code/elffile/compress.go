package elffile

import (
	"compress/zlib"
	"encoding/binary"
	"io"
	"math"
	"strings"

	"github.com/selfperf/selfperf/internal/code/elffile/elf"
	"github.com/selfperf/selfperf/internal/code/zstd"
)

// The older form of compression, in sections named .zdebug_*, is gnuMagic, the size
// in big-endian order, and a zlib stream.
const (
	gnuMagic      = "ZLIB"
	gnuHeaderSize = 12
)

const compressionHeaderSize = 24 // Elf64_Chdr

// Compressed reports whether s is compressed, in either form.
func (s *Section) Compressed() bool {
	return s.Flags&elf.SHF_COMPRESSED != 0 || strings.HasPrefix(s.Name, ".zdebug_")
}

// Raw returns the bytes of s as the file holds them.
func (s *Section) Raw(file io.ReaderAt) (*io.SectionReader, error) {
	if s.Offset > math.MaxInt64/2 || s.Size > math.MaxInt64/2 {
		return nil, damaged("a section lies outside any file")
	}
	return io.NewSectionReader(file, int64(s.Offset), int64(s.Size)), nil
}

// InflatedSize returns the size that a compressed section claims.
func (s *Section) InflatedSize(file io.ReaderAt) (uint64, error) {
	raw, err := s.Raw(file)
	if err != nil {
		return 0, err
	}
	var head [16]byte
	if s.Flags&elf.SHF_COMPRESSED != 0 { // Elf64_Chdr
		err = ReadAt(raw, head[:], 0)
		return le.Uint64(head[8:]), err
	}
	if err = ReadAt(raw, head[:gnuHeaderSize], 0); err == nil && string(head[:len(gnuMagic)]) != gnuMagic {
		err = damaged("unknown compression")
	}
	return binary.BigEndian.Uint64(head[len(gnuMagic):]), err
}

// Inflate opens a section that is compressed with zlib or zstd. The stream may be
// of any length, and its checksum is verified by a read past its end.
func (s *Section) Inflate(file io.ReaderAt) (io.Reader, error) {
	raw, err := s.Raw(file)
	if err != nil {
		return nil, err
	}
	if s.Flags&elf.SHF_COMPRESSED == 0 {
		return zlib.NewReader(io.NewSectionReader(raw, gnuHeaderSize, raw.Size()))
	}
	var kind [4]byte
	if err := ReadAt(raw, kind[:], 0); err != nil {
		return nil, err
	}
	switch stream := io.NewSectionReader(raw, compressionHeaderSize, raw.Size()); le.Uint32(kind[:]) {
	case elf.ELFCOMPRESS_ZLIB:
		return zlib.NewReader(stream)
	case elf.ELFCOMPRESS_ZSTD:
		return zstd.NewReader(stream), nil
	}
	return nil, damaged("unknown compression")
}
