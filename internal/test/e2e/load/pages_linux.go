package load

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// Pages is memory that was never touched.
type Pages struct{ rest []byte }

// MapPages returns n pages, which are unmapped with the test.
func MapPages(tb testing.TB, n int) *Pages {
	tb.Helper()
	memory, err := unix.Mmap(-1, 0, (n+1)*os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = unix.Munmap(memory) })
	_ = unix.Madvise(memory, unix.MADV_NOHUGEPAGE) // it fails where there are no huge pages
	p := &Pages{memory}
	p.Touch(1) // so that its own code faults no more
	return p
}

// Touch causes n page faults.
//
//go:noinline
//go:norace
func (p *Pages) Touch(n int) {
	for size := os.Getpagesize(); n > 0; n-- {
		p.rest[0], p.rest = 1, p.rest[size:]
	}
}
