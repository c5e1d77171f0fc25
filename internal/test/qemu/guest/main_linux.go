package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/test/qemu/plan"
)

// innerVariable names the program that init, run again in a PID namespace, starts.
const innerVariable = "QEMU_GUEST_INNER"

func main() {
	log.SetFlags(0)
	var p plan.Plan
	text, err := os.ReadFile(plan.File)
	if err == nil {
		err = json.Unmarshal(text, &p)
	}
	if err != nil || os.Getpid() != 1 {
		log.Fatal("not the init of a guest: ", err)
	}
	if program := os.Getenv(innerVariable); program != "" {
		if err := unix.Mount("proc", "/proc", "proc", 0, ""); err != nil {
			log.Fatal("mount /proc: ", err)
		}
		os.Exit(status(command(p, program).Run()))
	}
	fmt.Printf("\n%s%d\n", plan.StatusPrefix, run(p))
	_ = unix.IoctlSetInt(1, unix.TCSBRK, 1) // tcdrain
	log.Fatal(unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF))
}

func run(p plan.Plan) (worst int) {
	if err := setUp(p); err != nil {
		return status(err)
	}
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	for _, level := range p.Paranoid {
		if err := sysctl("kernel.perf_event_paranoid=" + level); err != nil {
			return status(err)
		}
		for _, program := range p.Programs {
			fmt.Printf("# %s on %s, paranoid %s\n", program, strings.TrimSpace(string(release)), level)
			cmd := command(p, program)
			if p.PIDNS {
				cmd = exec.Command("/init")
				cmd.Env, cmd.Stdout, cmd.Stderr = []string{innerVariable + "=" + program}, os.Stdout, os.Stderr
				cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS}
			}
			worst = max(worst, status(cmd.Run()))
		}
	}
	return worst
}

func command(p plan.Plan, program string) *exec.Cmd {
	const nobody = 65534
	cmd := exec.Command(program, p.Args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = filepath.Dir(program), p.Env, os.Stdout, os.Stderr
	if p.Nobody {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}, AmbientCaps: p.Caps}
	}
	return cmd
}

func status(err error) int {
	if err == nil {
		return 0
	}
	log.Print(err)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return max(exit.ExitCode(), 1)
	}
	return 1
}

func setUp(p plan.Plan) error {
	for _, m := range [][2]string{{"proc", "/proc"}, {"sysfs", "/sys"}, {"devtmpfs", "/dev"}, {"tracefs", "/sys/kernel/tracing"}} {
		if err := errors.Join(os.MkdirAll(m[1], 0o755), unix.Mount(m[0], m[1], m[0], 0, "")); err != nil {
			return fmt.Errorf("mount %s: %w", m[1], err)
		}
	}
	err := errors.Join(os.MkdirAll("/tmp", 0o755), unix.Chmod("/tmp", 0o1777), unix.Chmod("/", 0o755), raiseLoopback())
	// Linux 5.10 starts with 64 KiB, which holds no BPF map.
	err = errors.Join(err, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 64 << 20, Max: 64 << 20}))
	for _, setting := range p.Sysctls {
		err = errors.Join(err, sysctl(setting))
	}
	return err
}

func sysctl(setting string) error {
	name, value, _ := strings.Cut(setting, "=")
	return os.WriteFile("/proc/sys/"+strings.ReplaceAll(name, ".", "/"), []byte(value), 0)
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}
