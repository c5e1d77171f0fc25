// Command qemu runs tests on Debian's kernels, in emulated machines:
//
//	go run ./internal/test/qemu -arch amd64,arm64 -kernel oldest,newest ./internal/platform/perf -- -test.v
//
// It needs apt with a Debian mirror, and QEMU. It boots once for each architecture
// and kernel, and exits with the first status that is not 0. A guest has no network,
// compiler or shell, and has SELFPERF_TEST_EMULATED=1 in its environment.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/selfperf/selfperf/internal/test/qemu/plan"
)

type options struct {
	arches, kernels  []string
	packages, files  []string
	cgo, main, count bool
	noDWARF          bool
	commandLine      string
	shift            int
	memory           int
	timeout          time.Duration
	plan             plan.Plan
}

func main() {
	log.SetFlags(0)
	o := parseFlags()
	for _, arch := range o.arches {
		if err := o.run(arch); err != nil {
			log.Print("qemu: ", err)
			status, _ := errors.AsType[guestStatus](err)
			os.Exit(max(int(status), 1))
		}
	}
}

func parseFlags() *options {
	o := new(options)
	o.plan.Env = []string{"SELFPERF_TEST_EMULATED=1", "HOME=/tmp", "PATH=/bin"}
	repeated := func(name, usage string, list *[]string) {
		flag.Func(name, usage+"; repeatable", func(s string) error { *list = append(*list, s); return nil })
	}
	arches := flag.String("arch", "amd64", "`list` of amd64, arm64")
	kernels := flag.String("kernel", "newest", "`list` of oldest, newest, Debian suites such as bookworm, or files")
	paranoid := flag.String("paranoid", "2", "`list` of values for kernel.perf_event_paranoid")
	flag.BoolVar(&o.plan.PIDNS, "pidns", false, "run in a PID namespace with its own /proc")
	flag.BoolVar(&o.plan.Nobody, "nobody", false, "run as nobody")
	flag.Func("caps", "with -nobody, a `list` of bpf, perfmon, syslog", o.setCaps)
	flag.StringVar(&o.commandLine, "append", "", "add `TEXT` to the kernel's command line")
	flag.BoolVar(&o.count, "icount", false, "one CPU whose clock counts instructions: exact hardware events on arm64, and times that a busy host cannot disturb")
	flag.BoolVar(&o.noDWARF, "w", false, "with -cgo, leave out debug information, which a guest is slow to read")
	flag.IntVar(&o.shift, "shift", 0, "with -icount, an instruction takes 2^`N` ns: more makes a load of a given CPU time end sooner")
	flag.BoolVar(&o.cgo, "cgo", false, "build with cgo, linked statically")
	flag.BoolVar(&o.main, "main", false, "run the packages as programs, and not their tests")
	flag.IntVar(&o.memory, "memory", 1024, "the guest's memory in `MiB`")
	flag.DurationVar(&o.timeout, "timeout", 5*time.Minute, "the limit for one boot")
	repeated("file", "copy `SOURCE[:DEST]`, a file or folder, into the guest; DEST is /bin/NAME by default", &o.files)
	repeated("env", "set `NAME=VALUE` in the guest", &o.plan.Env)
	repeated("sysctl", "set the sysctl `NAME=VALUE` in the guest", &o.plan.Sysctls)
	flag.Usage = func() {
		log.Print("usage: go run ./internal/test/qemu [flags] PACKAGE... [-- ARGUMENT...]")
		flag.PrintDefaults()
	}
	flag.Parse()
	o.arches, o.kernels, o.plan.Paranoid = strings.Split(*arches, ","), strings.Split(*kernels, ","), strings.Split(*paranoid, ",")
	o.packages = flag.Args()
	if i := slices.Index(o.packages, "--"); i >= 0 {
		o.packages, o.plan.Args = o.packages[:i], o.packages[i+1:]
	}
	if len(o.packages) == 0 {
		flag.Usage()
		os.Exit(2)
	}
	return o
}

func (o *options) setCaps(list string) error {
	numbers := map[string]uintptr{"syslog": 34, "perfmon": 38, "bpf": 39}
	for name := range strings.SplitSeq(list, ",") {
		number, ok := numbers[name]
		if !ok {
			return fmt.Errorf("unknown capability %q", name)
		}
		o.plan.Caps = append(o.plan.Caps, number)
	}
	return nil
}

func (o *options) run(arch string) error {
	m, err := machineFor(arch)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "selfperf-qemu-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	initrd := filepath.Join(dir, "initrd")
	if err := o.buildImage(m, dir, initrd); err != nil {
		return err
	}
	for _, name := range o.kernels {
		kernel, err := findKernel(name, arch)
		if err == nil {
			err = o.boot(m, kernel, initrd)
		}
		if err != nil {
			return fmt.Errorf("%s, kernel %s: %w", arch, name, err)
		}
	}
	return nil
}

// output runs a command, and returns what it printed or an error that holds it.
func output(cmd *exec.Cmd) (string, error) {
	var complaints strings.Builder
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &complaints)
	}
	return string(out), nil
}
