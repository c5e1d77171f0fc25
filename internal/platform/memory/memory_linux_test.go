//go:build amd64 || arm64

package memory

import (
	"bytes"
	"errors"
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/test/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestMemory(t *testing.T) {
	t.Run("process_vm_readv", func(t *testing.T) { checkMemory(t, true) })
	for name, action := range map[string]uint32{"refused": testenv.Errno(unix.EPERM), "fatal": unix.SECCOMP_RET_KILL_PROCESS} {
		t.Run(name, func(t *testing.T) {
			if (testenv.Limits{Calls: []uint32{unix.SYS_PROCESS_VM_READV}, Action: action}).Inside(t) {
				checkMemory(t, name == "refused")
			}
		})
	}
}

func checkMemory(t *testing.T, vmReadv bool) {
	page := os.Getpagesize()
	region, err := unix.Mmap(-1, 0, 41*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	must(t, err)
	defer unix.Munmap(region) //nolint:errcheck // it is mapped
	for i := range region {
		region[i] = byte(i % 251)
	}
	must(t, unix.Mprotect(region[40*page:], unix.PROT_NONE))
	m, err := Open(vmReadv)
	must(t, err)
	defer m.Close()

	base, buf := int64(uintptr(unsafe.Pointer(&region[0]))), make([]byte, 40*page)
	if n, err := m.ReadAt(buf, base+5); n != len(buf)-5 || !errors.Is(err, unix.EFAULT) || !bytes.Equal(buf[:n], region[5:40*page]) {
		t.Errorf("reading into a closed page gave %d bytes, %v", n, err)
	}
	for _, addr := range []int64{0, 8, -1, 1 << 62} {
		if n, err := m.ReadAt(buf[:16], addr); n != 0 || err == nil {
			t.Errorf("reading at %#x gave %d bytes, %v", addr, n, err)
		}
	}
	if n, err := m.ReadAt(buf[:9], base+int64(page)-3); err != nil || !bytes.Equal(buf[:n], region[page-3:][:9]) {
		t.Errorf("after the failures: %v, %v", buf[:n], err)
	}
	if n := testing.AllocsPerRun(10, func() { _, _ = m.ReadAt(buf[:64], base) }); n > 0 {
		t.Errorf("a read takes %v allocations", n)
	}
}
