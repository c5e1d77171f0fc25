package elffile

import (
	"bytes"
	"compress/zlib"
	"debug/elf"
	"encoding/binary"
	"io"
	"math"
	"strings"
)

// The older form of compression, in sections named .zdebug_*, is gnuMagic, the size
// in big-endian order, and a zlib stream.
const (
	gnuMagic      = "ZLIB"
	gnuHeaderSize = 12
)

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
	// The standard library's zstd can be reached only through debug/elf. So that is
	// shown a file of our own making, which has this one section.
	head := make([]byte, HeaderSize+SectionSize)
	copy(head, []byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)})
	head[eVersion], head[eShoff], head[eShentsize], head[eShnum] = byte(elf.EV_CURRENT), HeaderSize, SectionSize, 1
	section := head[HeaderSize:] // sh_type, sh_flags, sh_offset, sh_size
	le.PutUint32(section[4:], uint32(elf.SHT_PROGBITS))
	le.PutUint64(section[8:], uint64(elf.SHF_COMPRESSED))
	le.PutUint64(section[24:], HeaderSize+SectionSize)
	le.PutUint64(section[32:], s.Size)
	f, err := elf.NewFile(ReaderFunc(func(p []byte, off int64) (int, error) {
		if off < int64(len(head)) {
			return bytes.NewReader(head).ReadAt(p, off)
		}
		return raw.ReadAt(p, off-int64(len(head)))
	}))
	if err != nil {
		return nil, err
	}
	return f.Sections[0].Open(), nil
}
