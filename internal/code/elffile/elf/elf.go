// Package elf has the numbers of the ELF specification that the profiler uses, under their usual
// names. Importing debug/elf for them would build the tables of debug/dwarf as each program starts.
package elf

//revive:disable:var-naming The names are those of elf.h.

// Where the start of a file says what it is, and what it says in the files that are read.
const (
	ELFMAG = "\x7fELF"

	EI_CLASS    = 4
	ELFCLASS64  = 2
	EI_DATA     = 5
	ELFDATA2LSB = 1
)

// Machine is e_machine.
type Machine uint16

// The machines.
const (
	EM_X86_64  Machine = 62
	EM_AARCH64 Machine = 183
)

// ProgHeader is Elf64_Phdr.
type ProgHeader struct {
	Type                             ProgType
	Flags                            uint32
	Off, Vaddr, Filesz, Memsz, Align uint64
}

// ProgType is p_type.
type ProgType uint32

// The types of segment.
const (
	PT_LOAD         ProgType = 1
	PT_DYNAMIC      ProgType = 2
	PT_NOTE         ProgType = 4
	PT_PHDR         ProgType = 6
	PT_GNU_EH_FRAME ProgType = 0x6474e550
)

// PF_X is the flag of a segment that holds code.
const PF_X = 1

// SectionType is sh_type.
type SectionType uint32

// The types of section.
const (
	SHT_SYMTAB SectionType = 2
	SHT_STRTAB SectionType = 3
	SHT_NOTE   SectionType = 7
	SHT_NOBITS SectionType = 8
	SHT_DYNSYM SectionType = 11
)

// The flags of a section.
const (
	SHF_ALLOC      = 0x2
	SHF_COMPRESSED = 0x800
)

// The values of ch_type, in the header of a compressed section.
const (
	ELFCOMPRESS_ZLIB = 1
	ELFCOMPRESS_ZSTD = 2
)

// SHN_LORESERVE is the first number that is not that of a section.
const SHN_LORESERVE = 0xff00

// DynTag is d_tag.
type DynTag int64

// The tags.
const (
	DT_HASH     DynTag = 4
	DT_STRTAB   DynTag = 5
	DT_SYMTAB   DynTag = 6
	DT_STRSZ    DynTag = 10
	DT_SONAME   DynTag = 14
	DT_GNU_HASH DynTag = 0x6ffffef5
)

// SymBind is the upper half of st_info.
type SymBind uint8

// The bindings.
const (
	STB_LOCAL SymBind = 0
	STB_WEAK  SymBind = 2
)

// SymType is the lower half of st_info.
type SymType uint8

// The types of symbol.
const (
	STT_NOTYPE  SymType = 0
	STT_FUNC    SymType = 2
	STT_SECTION SymType = 3
	STT_TLS     SymType = 6
)
