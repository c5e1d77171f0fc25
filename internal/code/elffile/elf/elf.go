// Package elf has the numbers of the ELF specification that the profiler uses, under their usual
// names. Importing debug/elf for them would build the tables of debug/dwarf as each program starts.
package elf

//revive:disable:var-naming The names are those of elf.h.

// Where the start of a file says what it is, and what it says in the files that are read.
const (
	ELFMAG = "\x7fELF"

	EI_CLASS, ELFCLASS64 = 4, 2
	EI_DATA, ELFDATA2LSB = 5, 1
)

// Machine is e_machine.
type Machine uint16

// The machines.
const EM_X86_64, EM_AARCH64 Machine = 62, 183

// ProgHeader is Elf64_Phdr.
type ProgHeader struct {
	Type                             ProgType
	Flags                            uint32
	Off, Vaddr, Filesz, Memsz, Align uint64
}

// ProgType is p_type.
type ProgType uint32

// The types of segment.
const PT_LOAD, PT_DYNAMIC, PT_NOTE, PT_PHDR, PT_GNU_EH_FRAME ProgType = 1, 2, 4, 6, 0x6474e550

// PF_X is the flag of a segment that holds code.
const PF_X = 1

// SectionType is sh_type.
type SectionType uint32

// The types of section.
const SHT_SYMTAB, SHT_STRTAB, SHT_NOTE, SHT_NOBITS, SHT_DYNSYM SectionType = 2, 3, 7, 8, 11

// The flags of a section.
const SHF_ALLOC, SHF_COMPRESSED = 0x2, 0x800

// The values of ch_type, in the header of a compressed section.
const ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD = 1, 2

// SHN_LORESERVE is the first number that is not that of a section.
const SHN_LORESERVE = 0xff00

// DynTag is d_tag.
type DynTag int64

// The tags.
const DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SONAME, DT_GNU_HASH DynTag = 4, 5, 6, 10, 14, 0x6ffffef5

// SymBind is the upper half of st_info.
type SymBind uint8

// The bindings.
const STB_LOCAL, STB_WEAK SymBind = 0, 2

// SymType is the lower half of st_info.
type SymType uint8

// The types of symbol.
const STT_NOTYPE, STT_FUNC, STT_SECTION, STT_TLS SymType = 0, 2, 3, 6
