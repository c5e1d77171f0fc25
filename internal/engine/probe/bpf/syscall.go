//go:build linux && (amd64 || arm64)

package bpf

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/engine/probe/bpf/asm"
)

// The structs in this file are the leading fields of members of union bpf_attr.
// They hold addresses as pointers, which are 64 bits wide here, so the collector
// keeps what they point to, and updates them if a stack moves.

// command calls bpf(2). The descriptors that it returns are close-on-exec.
func command[T any](cmd uintptr, attr *T) (int, error) {
	n, _, errno := unix.Syscall(unix.SYS_BPF, cmd, uintptr(unsafe.Pointer(attr)), unsafe.Sizeof(*attr))
	if errno != 0 {
		return -1, os.NewSyscallError("bpf", errno)
	}
	return int(n), nil
}

// objectName is what bpftool shows for our maps and programs.
func objectName() (name [unix.BPF_OBJ_NAME_LEN]byte) {
	copy(name[:], "selfperf")
	return name
}

// resources owns descriptors and mappings. After a failure it makes no more, so
// a run of calls needs one check of err.
type resources struct {
	fds      []int
	mappings [][]byte
	err      error
}

func (r *resources) close() {
	for _, m := range r.mappings {
		_ = unix.Munmap(m) // fails only for what is not mapped
	}
	for _, fd := range r.fds {
		_ = unix.Close(fd) // frees the descriptor whatever it returns
	}
	r.fds, r.mappings = nil, nil
}

// keep takes the result of a command that makes a descriptor.
func (r *resources) keep(what string, fd int, err error) int {
	if err != nil {
		r.err = fmt.Errorf("%s: %w", what, err)
		return -1
	}
	r.fds = append(r.fds, fd)
	return fd
}

type bpfMap struct{ fd int }

func (r *resources) newMap(kind uint32, valueSize, entries int, flags uint32) *bpfMap {
	if r.err != nil {
		return &bpfMap{-1}
	}
	attr := struct {
		kind, keySize, valueSize, entries, flags, _, _ uint32
		name                                           [unix.BPF_OBJ_NAME_LEN]byte
	}{kind: kind, valueSize: uint32(valueSize), entries: uint32(entries), flags: flags, name: objectName()}
	if kind != unix.BPF_MAP_TYPE_RINGBUF {
		attr.keySize = 4
	}
	fd, err := command(unix.BPF_MAP_CREATE, &attr)
	return &bpfMap{r.keep("create a BPF map", fd, err)}
}

// newShared makes an array and maps it. Looking into a map through bpf(2) would
// make the kernel skip all probes on that CPU meanwhile.
func (r *resources) newShared(valueSize, entries, protection int) (*bpfMap, []byte) {
	m := r.newMap(unix.BPF_MAP_TYPE_ARRAY, valueSize, entries, unix.BPF_F_MMAPABLE)
	return m, r.mmap(m, 0, valueSize*entries, protection)
}

func (r *resources) mmap(m *bpfMap, offset, size, protection int) []byte {
	if r.err != nil {
		return nil
	}
	memory, err := unix.Mmap(m.fd, int64(offset), size, protection, unix.MAP_SHARED)
	if err != nil {
		r.err = fmt.Errorf("map %d bytes of a BPF map: %w", size, os.NewSyscallError("mmap", err))
		return nil
	}
	r.mappings = append(r.mappings, memory)
	// A child of fork must not keep the map alive. It is harmless if it does.
	_ = unix.Madvise(memory, unix.MADV_DONTFORK)
	return memory
}

// view returns the start of b as a T, which must hold no pointers. Mappings and
// records are aligned to 8 bytes.
func view[T any](b []byte) *T {
	var zero T
	return (*T)(unsafe.Pointer(&b[:unsafe.Sizeof(zero):len(b)][0]))
}

// viewAll returns as many Ts as fit in b, under the same conditions.
func viewAll[T any](b []byte) []T {
	var zero T
	n := len(b) / int(unsafe.Sizeof(zero))
	if n == 0 {
		return nil
	}
	return unsafe.Slice(view[T](b), n)
}

type programAttr struct {
	kind, length                uint32
	code, licence               *byte
	logLevel, logSize           uint32
	log                         *byte
	_, _                        uint32
	name                        [unix.BPF_OBJ_NAME_LEN]byte
	_, _, typesFD, functionSize uint32
	functions                   *functionInfo
	functionCount, _            uint32
}

func (r *resources) newProgram(kind uint32, a *assembler) int {
	if r.err != nil {
		return -1
	}
	code := a.finish()
	attr := programAttr{
		kind: kind, length: uint32(len(code) / asm.Size), code: &code[0],
		licence: unsafe.StringData("Dual MIT/GPL\x00"), name: objectName(),
	}
	if len(a.functions) > 0 {
		var temporary resources
		defer temporary.close()
		types, functions := describeFunctions(a.functions)
		attr.typesFD = uint32(temporary.newTypes(types))
		attr.functions, attr.functionCount = &functions[0], uint32(len(functions))
		attr.functionSize = uint32(unsafe.Sizeof(functions[0]))
		if r.err = temporary.err; r.err != nil {
			return -1
		}
	}
	fd, err := verify(&attr)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EACCES) || errors.Is(err, unix.E2BIG) {
		err = withVerdict(err, attr)
	}
	return r.keep("load a BPF program", fd, err)
}

func (r *resources) newTypes(types []byte) int {
	attr := struct {
		types, _ *byte
		size, _  uint32
	}{types: &types[0], size: uint32(len(types))}
	fd, err := command(unix.BPF_BTF_LOAD, &attr)
	return r.keep("load the types of a BPF program", fd, err)
}

// verify loads a program. The verifier gives up when a signal is pending, so
// the ones that profilers send wait until it is done.
func verify(attr *programAttr) (fd int, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var held, before unix.Sigset_t
	held.Val[0] = 1<<(unix.SIGPROF-1) | 1<<(unix.SIGURG-1)
	if unix.PthreadSigmask(unix.SIG_BLOCK, &held, &before) == nil {
		defer unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil) //nolint:errcheck // the same call has just worked
	}
	for range 20 {
		if fd, err = command(unix.BPF_PROG_LOAD, attr); !errors.Is(err, unix.EAGAIN) {
			break
		}
	}
	return fd, err
}

// withVerdict adds the verifier's last words on a program that it has refused.
func withVerdict(refusal error, attr programAttr) error {
	log := make([]byte, 1<<20)
	attr.logLevel, attr.logSize, attr.log = 1, uint32(len(log)), &log[0]
	if fd, err := verify(&attr); err == nil {
		_ = unix.Close(fd)
	}
	lines := strings.Split(strings.TrimSpace(unix.ByteSliceToString(log)), "\n")
	return fmt.Errorf("%w: the probe needs Linux 5.10 with CONFIG_BPF_EVENTS, not locked down for confidentiality (verifier: %q)",
		refusal, lines[max(0, len(lines)-3):])
}

// recursionMisses returns how often the kernel did not run a program because
// another was running on the CPU. Kernels that do not count that report 0.
func recursionMisses(program int) uint64 {
	var info struct { // struct bpf_prog_info
		_      [208]byte
		misses uint64
	}
	attr := struct {
		fd, size uint32
		info     unsafe.Pointer
	}{uint32(program), uint32(unsafe.Sizeof(info)), unsafe.Pointer(&info)}
	if _, err := command(unix.BPF_OBJ_GET_INFO_BY_FD, &attr); err != nil {
		return 0
	}
	return info.misses
}
