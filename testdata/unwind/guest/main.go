//go:build linux

// Guest is the first process of the machine that record.sh emulates. It runs
// /program, and prints its output on the console, gzipped and in hexadecimal.
package main

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
)

func main() {
	defer syscall.Reboot(syscall.LINUX_REBOOT_CMD_POWER_OFF)
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	cmd := exec.Command("/program")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, w, os.Stderr
	if err := cmd.Run(); err != nil {
		fmt.Println(err)
		return
	}
	w.Close()
	for line := range slices.Chunk(out.Bytes(), 512) {
		fmt.Printf("data %x\n", line)
	}
	fmt.Println("complete")
}
