package series

import (
	"os"
	"strconv"
	"strings"
)

// residentReader keeps /proc/self/statm open. Where there is none, it reads nothing.
type residentReader struct{ statm *os.File }

func openResident() residentReader {
	statm, _ := os.Open("/proc/self/statm") // the methods of a nil file fail
	return residentReader{statm}
}

func (r residentReader) read() (resident, private int64, ok bool) {
	var text [128]byte
	n, _ := r.statm.ReadAt(text[:], 0)
	fields := strings.Fields(string(text[:n]))
	if len(fields) < 3 {
		return 0, 0, false
	}
	pages, _ := strconv.ParseInt(fields[1], 10, 64)
	shared, _ := strconv.ParseInt(fields[2], 10, 64)
	size := int64(os.Getpagesize())
	return pages * size, (pages - shared) * size, pages > 0
}

func (r residentReader) close() { _ = r.statm.Close() }
