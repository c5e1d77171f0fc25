package objfile

import (
	"io"

	"github.com/selfperf/selfperf/internal/code/elffile"
)

// Section is a section header.
type Section = elffile.Section

// Contents is the sections of a file and the means to read them.
type Contents struct {
	io.ReaderAt
	Identity
	elffile.Sections
}

// ReadContents reads the section headers of an ELF file, such as a debug file.
func ReadContents(r io.ReaderAt) (*Contents, error) {
	h, err := elffile.ReadHeader(r)
	if err != nil {
		return nil, err
	}
	sections, err := h.ReadSections(r)
	if err != nil {
		return nil, err
	}
	// The program headers of a debug file describe the layout of another file.
	h.Segments = nil
	return &Contents{ReaderAt: r, Identity: identify(h, r), Sections: sections}, nil
}

// Contents reads the file's section headers. If they are gone, it makes up
// .dynsym and .dynstr from the dynamic segment. An error says that the headers
// are damaged; the result is then what could be found without them.
func (f *File) Contents() (*Contents, error) {
	c := &Contents{ReaderAt: f, Identity: f.Identity}
	var err error
	if f.disk != nil {
		c.Sections, err = f.header.ReadSections(f)
	}
	if len(c.Sections) == 0 {
		c.Sections = f.dynamicSections()
	}
	return c, err
}
