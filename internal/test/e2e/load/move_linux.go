package load

import (
	"fmt"
	"os"
	"reflect"
	"strings"

	"golang.org/x/sys/unix"
)

// MoveText copies the mapping that holds addr to anonymous pages, from that address's page
// on or as a whole, as programs do to have their code on huge pages.
func MoveText(addr uintptr, whole bool) error {
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(maps)) {
		var start, end uintptr
		if _, err := fmt.Sscanf(line, "%x-%x", &start, &end); err != nil || addr < start || addr >= end {
			continue
		}
		if !whole {
			start = addr &^ uintptr(os.Getpagesize()-1)
		}
		return replacePages(start, end-start)
	}
	return fmt.Errorf("%#x is not mapped", addr)
}

func replacePages(start, size uintptr) error {
	memory, err := os.Open("/proc/self/mem")
	if err != nil {
		return err
	}
	defer memory.Close()
	pages, err := unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return err
	}
	if _, err := memory.ReadAt(pages, int64(start)); err != nil {
		return err
	}
	if err := unix.Mprotect(pages, unix.PROT_READ|unix.PROT_EXEC); err != nil {
		return err
	}
	from := reflect.ValueOf(pages).Pointer()
	if _, _, errno := unix.Syscall6(unix.SYS_MREMAP, from, size, size, unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED, start, 0); errno != 0 {
		return errno
	}
	return nil
}
