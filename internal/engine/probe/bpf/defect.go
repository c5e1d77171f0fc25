//go:build linux && (amd64 || arm64)

package bpf

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/platform/host"
)

// checkKernel refuses the kernels that a probe can hang. From Linux 5.19 until
// commit d319f344561d ("mm: Fix copy_from_user_nofault()"), bpf_probe_read_user
// takes the lock of vmalloc, which the interrupted code may hold. The fix is in
// 6.4, and in the stable releases 6.1.36 (2e7ad879e1b0) and 6.3.10 (3acb3dd3145b).
// The defect cannot be found by trying, so this alone goes by version.
func checkKernel() error {
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return fmt.Errorf("uname: %w", err)
	}
	return checkRelease(unix.ByteSliceToString(system.Release[:]), unix.ByteSliceToString(system.Version[:]))
}

func checkRelease(release, build string) error {
	if _, upstream, ok := strings.Cut(build, "Debian "); ok { // its release always ends in .0
		release = upstream
	}
	v := host.ParseRelease(release)
	from := func(version ...int) bool { return slices.Compare(v, version) >= 0 }
	if from(5, 19) && !from(6, 1, 36) || from(6, 2) && !from(6, 3, 10) {
		return fmt.Errorf("on Linux %d.%d.%d a BPF program that reads user memory can hang the machine: use 6.1.36 or a later 6.1, or 6.3.10 or later", v[0], v[1], v[2])
	}
	return nil
}
