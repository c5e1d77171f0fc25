package mapping

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// listing is what one reading of /proc/self/maps found.
type listing struct {
	regions []Region // the executable ones
	lines   int
	// around is for the regions that could be a copy of a file's code: those without a
	// file, or whose file has no path.
	around map[Region]*neighbours
}

// neighbours are the mappings near a region that may tell what it is part of.
type neighbours struct {
	header   Region // the nearest one below that shows the start of a file
	previous Region
	next     Region
}

// parseMaps reads lines of the form
//
//	start-end perms offset major:minor inode    path
//
// Most are of no interest, and are not decoded.
func parseMaps(r io.Reader, buf []byte) (listing, error) {
	scanner := bufio.NewScanner(r)
	scanner.Buffer(buf, bufio.MaxScanTokenSize)
	l := listing{around: make(map[Region]*neighbours)}
	var header, previous []byte
	var waiting *neighbours // for its next line
	for ; scanner.Scan(); l.lines++ {
		line := scanner.Bytes()
		_, rest, _ := bytes.Cut(line, []byte(" "))
		if waiting != nil {
			waiting.next, _ = parseRegion(string(line))
			waiting = nil
		}
		hasPath := bytes.IndexByte(rest, '/') >= 0
		if len(rest) > 2 && rest[2] == 'x' {
			region, ok := parseRegion(string(line))
			if !ok {
				return listing{lines: l.lines}, fmt.Errorf("unexpected line in the list of mappings: %q", line)
			}
			l.regions = append(l.regions, region)
			if !hasPath || bytes.HasSuffix(line, []byte(deletedSuffix)) {
				waiting = new(neighbours)
				waiting.header, _ = parseRegion(string(header))
				waiting.previous, _ = parseRegion(string(previous))
				l.around[region] = waiting
			}
		}
		if _, offset, _ := bytes.Cut(rest, []byte(" ")); hasPath && waiting == nil && bytes.HasPrefix(offset, []byte("00000000 ")) {
			header = append(header[:0], line...)
		}
		previous = append(previous[:0], line...)
	}
	return l, scanner.Err()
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
