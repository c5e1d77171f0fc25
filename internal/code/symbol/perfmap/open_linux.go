package perfmap

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var errForeign = errors.New("the file is not of this process")

// open refuses what another user has put in the shared folder, and what an earlier
// process with our ID has left there.
func open(path string) (*os.File, os.FileInfo, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return nil, nil, err
	}
	owner := int(info.Sys().(*syscall.Stat_t).Uid)
	if !info.Mode().IsRegular() || owner != 0 && owner != os.Geteuid() || info.ModTime().Before(processStart()) {
		return nil, nil, errForeign
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	if opened, err := file.Stat(); err != nil || !os.SameFile(info, opened) {
		file.Close()
		return nil, nil, errForeign
	}
	return file, info, nil
}

// processStart returns a time shortly before this process began, or the zero time.
func processStart() time.Time {
	const (
		tick       = 10 * time.Millisecond // USER_HZ; also the most that a file's time lags
		startField = 19                    // counted from the one after the name
	)
	stat, _ := os.ReadFile("/proc/self/stat")
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	var uptime unix.Timespec
	if len(fields) <= startField || unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return time.Time{}
	}
	ticks, _ := strconv.ParseInt(string(fields[startField]), 10, 64)
	return time.Now().Add(time.Duration(ticks-2)*tick - time.Duration(uptime.Nano()))
}
