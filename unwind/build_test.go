package unwind

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"slices"

	"github.com/selfperf/selfperf/internal/code/elffile"
)

// Every made-up file has its functions from textAddr on, each funcSize long, and
// is loaded with testBias. Every made-up stack begins at stackAddr.
const (
	textAddr  = 0x10000
	funcSize  = 0x100
	testBias  = 0x7f0000000000
	stackAddr = 0x500000
)

// fakeFile describes an ELF file with one FDE for each program.
type fakeFile struct {
	arch     Arch
	programs [][]byte
	signal   bool
	debug    bool // .debug_frame in 64-bit DWARF, not .eh_frame
	code     string
}

func le(values ...any) []byte {
	var b []byte
	for _, v := range values {
		var err error
		if b, err = binary.Append(b, binary.LittleEndian, v); err != nil {
			panic(err)
		}
	}
	return b
}

// frames returns the section. In its CIE the code factor is 1 and the data factor -8.
func (f fakeFile) frames() []byte {
	letters, tail := "", []byte{1, 0x78, amd64PC, cfaDefCFA, amd64SP, 8, cfaOffset | amd64PC, 1}
	if f.arch == ARM64 {
		tail = []byte{1, 0x78, arm64LR, cfaDefCFA, arm64SP, 0}
	}
	if f.signal {
		letters = "S"
	}
	var out []byte
	add := func(body []byte) {
		if f.debug {
			out = append(out, le(^uint32(0), uint64(len(body)), body)...)
		} else {
			out = append(out, le(uint32(len(body)), body)...)
		}
	}
	if f.debug {
		add(le(^uint64(0), []byte("\x04"+letters+"\x00\x08\x00"), tail))
	} else {
		add(le(uint32(0), []byte("\x01"+letters+"\x00"), tail))
	}
	for i, program := range f.programs {
		id := le(uint32(len(out) + 4))
		if f.debug {
			id = le(uint64(0))
		}
		add(le(id, uint64(textAddr+i*funcSize), uint64(funcSize), program))
	}
	return out
}

func (f fakeFile) bytes() []byte { return f.around(f.frames(), 0) }

// around returns the file with other contents for its section. The code is mapped
// where the function after the last would be.
func (f fakeFile) around(frames []byte, flags elf.SectionFlag) []byte {
	names := "\x00.eh_frame\x00"
	if f.debug {
		names = "\x00.debug_frame\x00"
	}
	const start = 64 + elffile.SegmentSize + 3*elffile.SectionSize
	h := elf.Header64{
		Machine: uint16(elf.EM_X86_64), Phoff: 64, Phentsize: elffile.SegmentSize, Phnum: 1,
		Shoff: 64 + elffile.SegmentSize, Shentsize: elffile.SectionSize, Shnum: 3, Shstrndx: 1,
	}
	if f.arch == ARM64 {
		h.Machine = uint16(elf.EM_AARCH64)
	}
	copy(h.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	return le(h,
		elf.Prog64{Type: uint32(elf.PT_LOAD), Off: uint64(start + len(names)), Filesz: uint64(len(f.code)), Vaddr: uint64(textAddr + len(f.programs)*funcSize)},
		elf.Section64{},
		elf.Section64{Off: start, Size: uint64(len(names))},
		elf.Section64{Name: 1, Flags: uint64(flags), Off: uint64(start + len(names) + len(f.code)), Size: uint64(len(frames))},
		[]byte(names+f.code), frames)
}

func (f fakeFile) table(c *Cache) *Table { return NewTable(c, bytes.NewReader(f.bytes())) }

// manyFunctions returns a file whose index takes 12 bytes for each of n functions.
func manyFunctions(n int) fakeFile {
	return fakeFile{arch: AMD64, programs: slices.Repeat([][]byte{nil}, n)}
}

func stackOf(words ...uint64) Stack { return Stack{Addr: stackAddr, Bytes: le(words)} }

type regValues map[Reg]uint64

// regsAt returns registers that were interrupted at an offset in the text, with
// the stack pointer at stackAddr unless values says otherwise.
func regsAt(arch Arch, off uint64, values regValues) Regs {
	var r Regs
	r.Reset(arch)
	r.SetPC(testBias + textAddr + off)
	r.Set(arch.SP(), stackAddr)
	for reg, v := range values {
		r.Set(reg, v)
	}
	return r
}
