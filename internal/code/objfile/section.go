package objfile

import (
	"bytes"
	"debug/elf"
	"io"
	"slices"
)

const (
	maxSections     = 4096
	maxSectionNames = 256 << 10
	maxSectionName  = 64
)

// Section is a section header. Offset and Size are those in the file, so they
// are of the compressed bytes if the section is compressed.
type Section struct {
	Name                      string
	Type                      elf.SectionType
	Flags                     elf.SectionFlag
	Addr, Offset, Size, Align uint64
	Link                      uint32
	EntrySize                 uint64
}

// Contents is the sections of a file and the means to read them.
type Contents struct {
	io.ReaderAt
	Identity
	Sections []Section
}

// ReadContents reads the section headers of an ELF file, such as a debug file.
func ReadContents(r io.ReaderAt) (*Contents, error) {
	h, err := readHeader(r)
	if err != nil {
		return nil, err
	}
	sections, err := h.sections(r)
	if err != nil {
		return nil, err
	}
	// The program headers of a debug file describe the layout of another file.
	h.progs = nil
	return &Contents{ReaderAt: r, Identity: h.identify(r), Sections: sections}, nil
}

// Contents reads the file's section headers. If they are gone, it makes up
// .dynsym and .dynstr from the dynamic segment. An error says that the headers
// are damaged; the result is then what could be found without them.
func (f *File) Contents() (*Contents, error) {
	c := &Contents{ReaderAt: f, Identity: f.Identity}
	var err error
	if f.disk != nil {
		c.Sections, err = f.header.sections(f)
	}
	if len(c.Sections) == 0 {
		c.Sections = f.dynamicSections()
	}
	return c, err
}

// Section returns the section of that name, or nil if the file has no bytes for it.
func (c *Contents) Section(name string) *Section {
	i := slices.IndexFunc(c.Sections, func(s Section) bool {
		return s.Name == name && s.Type != elf.SHT_NOBITS
	})
	if i < 0 {
		return nil
	}
	return &c.Sections[i]
}

// Linked returns the section that s refers to, or nil.
func (c *Contents) Linked(s *Section) *Section {
	if s.Link == 0 || uint64(s.Link) >= uint64(len(c.Sections)) {
		return nil
	}
	return &c.Sections[s.Link]
}

func (h *header) sections(r io.ReaderAt) ([]Section, error) {
	count := int(h.raw.Shnum)
	if count == 0 {
		return nil, nil
	}
	if h.raw.Shentsize != sectionSize || count > maxSections || int(h.raw.Shstrndx) >= count {
		return nil, ErrDamaged
	}
	table := make([]byte, count*sectionSize)
	if err := readAt(r, table, h.raw.Shoff); err != nil {
		return nil, err
	}
	entry := table[int(h.raw.Shstrndx)*sectionSize:]
	names := make([]byte, min(le.Uint64(entry[32:]), maxSectionNames))
	if err := readAt(r, names, le.Uint64(entry[24:])); err != nil {
		return nil, err
	}
	sections := make([]Section, 0, count)
	for b := range slices.Chunk(table, sectionSize) {
		name := names[min(uint64(le.Uint32(b)), uint64(len(names))):]
		name, _, _ = bytes.Cut(name[:min(len(name), maxSectionName)], []byte{0})
		sections = append(sections, Section{
			Name: string(name), Type: elf.SectionType(le.Uint32(b[4:])), Flags: elf.SectionFlag(le.Uint32(b[8:])),
			Addr: le.Uint64(b[16:]), Offset: le.Uint64(b[24:]), Size: le.Uint64(b[32:]),
			Link: le.Uint32(b[40:]), Align: le.Uint64(b[48:]), EntrySize: le.Uint64(b[56:]),
		})
	}
	return sections, nil
}
