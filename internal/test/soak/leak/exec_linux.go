package leak

import (
	"os/exec"
	"syscall"
)

// inheritance first works for some ticks, in which a timer that was left would kill it.
const inheritance = `i=0; while [ $i -lt 20000 ]; do i=$((i+1)); done
cd /proc/$$; echo fd/*; cat timers 2>/dev/null
while read -r name value; do case $name in S??Pnd:|SigBlk:|SigIgn:) echo $name $value; esac; done <status`

// Exec replaces the program with a shell, which prints the descriptors, the timers, and
// the pending, blocked and ignored signals that it has inherited.
func Exec() error {
	path, err := exec.LookPath("sh")
	if err != nil {
		return err
	}
	return syscall.Exec(path, []string{"sh", "-c", inheritance}, nil)
}
