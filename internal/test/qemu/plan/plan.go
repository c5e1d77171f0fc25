// Package plan is what the QEMU runner and its guest's init tell each other.
package plan

// File is where the guest finds its [Plan], as JSON.
const File = "/plan.json"

// StatusPrefix begins the line on which the guest prints its exit status.
const StatusPrefix = "qemu guest status: "

// Plan says what a guest runs: each program, under each paranoid level.
type Plan struct {
	Programs []string // each runs in its own folder
	Args     []string
	Env      []string
	Sysctls  []string // NAME=VALUE
	Paranoid []string
	PIDNS    bool
	Nobody   bool
	Caps     []uintptr // ambient capabilities of nobody
}
