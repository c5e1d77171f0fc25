package mapping

import (
	"bufio"
	"bytes"
	"debug/elf"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/code/elffile"
	"github.com/selfperf/selfperf/internal/platform/clock"
)

// Keys of the auxiliary vector.
const (
	atPhdr  = 3
	atPhnum = 5
	atEntry = 9
	atVDSO  = 33 // AT_SYSINFO_EHDR
)

// lineCost is a generous figure for what the kernel takes to list one mapping.
const lineCost = 2 * time.Microsecond

// self is our process, as /proc and the auxiliary vector show it.
type self struct {
	memory io.ReaderAt
	auxv   map[uintptr]uint64
	code   uint64 // an address in the file that holds this package
	// maps stays open, so that it outlasts a chroot and a lack of descriptors.
	maps *os.File
	buf  []byte
}

func newProcess(memory io.ReaderAt) process {
	s := &self{memory: memory, auxv: make(map[uintptr]uint64), buf: make([]byte, 16<<10)}
	pairs, _ := unix.Auxv() // without it, the program is known by its path
	for _, p := range pairs {
		s.auxv[p[0]] = uint64(p[1])
	}
	pc, _, _, _ := runtime.Caller(0)
	s.code = uint64(pc)
	s.maps, _ = os.Open("/proc/self/maps") // regions reports its lack
	return s
}

func (s *self) close() {
	if s.maps != nil {
		s.maps.Close()
	}
}

func (*self) now() int64 { return clock.Monotonic() }

func (s *self) regions() ([]Region, time.Duration, error) {
	if s.maps == nil {
		return s.fromAuxv(), time.Millisecond, os.ErrNotExist
	}
	regions, lines, err := parseMaps(io.NewSectionReader(s.maps, 0, math.MaxInt64), s.buf)
	return regions, time.Duration(lines) * lineCost, err
}

// parseMaps returns the executable regions in the text of /proc/self/maps:
//
//	start-end perms offset major:minor inode    path
func parseMaps(r io.Reader, buf []byte) (regions []Region, lines int, err error) {
	scanner := bufio.NewScanner(r)
	scanner.Buffer(buf, bufio.MaxScanTokenSize)
	for ; scanner.Scan(); lines++ {
		_, rest, _ := bytes.Cut(scanner.Bytes(), []byte(" "))
		if len(rest) < 3 || rest[2] != 'x' {
			continue
		}
		region, ok := parseRegion(scanner.Text())
		if !ok {
			return nil, lines, fmt.Errorf("unexpected line in the list of mappings: %q", scanner.Text())
		}
		regions = append(regions, region)
	}
	return regions, lines, scanner.Err()
}

func parseRegion(line string) (Region, bool) {
	ok := true
	field := func(end string, base int) uint64 {
		var text string
		text, line, _ = strings.Cut(line, end)
		n, err := strconv.ParseUint(text, base, 64)
		ok = ok && err == nil
		return n
	}
	r := Region{Start: field("-", 16), End: field(" ", 16)}
	_, line, _ = strings.Cut(line, " ")
	r.Offset = field(" ", 16)
	r.Dev = unix.Mkdev(uint32(field(":", 16)), uint32(field(" ", 16)))
	r.Inode = field(" ", 10)
	r.Path = cleanPath(strings.ReplaceAll(strings.TrimLeft(line, " "), `\012`, "\n"))
	return r, ok && r.Start < r.End
}

// fromAuxv lists what can be known without /proc: the program and the vDSO.
func (s *self) fromAuxv() []Region {
	var regions []Region
	page := uint64(os.Getpagesize())
	add := func(progs []elf.ProgHeader, bias uint64, path string) {
		for _, p := range progs {
			if p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 {
				start, end := (bias+p.Vaddr)&^(page-1), (bias+p.Vaddr+p.Memsz+page-1)&^(page-1)
				regions = append(regions, Region{Start: start, End: end, Offset: p.Off &^ (page - 1), Path: path})
			}
		}
	}
	progs, _ := elffile.ReadSegments(s.memory, s.auxv[atPhdr], s.auxv[atPhnum])
	var bias uint64 // a program without PT_PHDR is at its link address, or is not found
	if i := slices.IndexFunc(progs, func(p elf.ProgHeader) bool { return p.Type == elf.PT_PHDR }); i >= 0 {
		bias = s.auxv[atPhdr] - progs[i].Vaddr
	}
	add(progs, bias, executablePath())
	regions = slices.DeleteFunc(regions, func(r Region) bool { return s.role(r) == library })
	if base := s.auxv[atVDSO]; base != 0 {
		// The vDSO is linked at 0, with its one segment right after the ELF header.
		progs, _ = elffile.ReadSegments(s.memory, base+64, 1)
		add(progs, base, vdsoPath)
	}
	return regions
}

func (s *self) role(r Region) role {
	holds := func(addr uint64) bool { return r.Start <= addr && addr < r.End }
	entry, known := s.auxv[atEntry]
	switch {
	case holds(entry), !known && r.Path == executablePath():
		return executable
	case holds(s.code), r.Path == vdsoPath:
		return permanent
	}
	return library
}

func mapFile(r Region) string {
	return "/proc/self/map_files/" + strconv.FormatUint(r.Start, 16) + "-" + strconv.FormatUint(r.End, 16)
}

// stillMapped reads the region's link, which unlike following it needs no
// privilege. The link has no inode number, so the path must still lead to ours.
func (*self) stillMapped(r Region) bool {
	target, err := os.Readlink(mapFile(r))
	if err != nil || target != r.Path {
		return false
	}
	var st unix.Stat_t
	return unix.Stat(target, &st) == nil && st.Ino == r.Inode
}

func (s *self) paths(r Region) []string {
	if r.Path == vdsoPath {
		return nil
	}
	if s.role(r) == executable {
		return []string{"/proc/self/exe", r.Path}
	}
	return []string{r.Path, mapFile(r)}
}
