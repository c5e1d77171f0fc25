//go:build amd64 || arm64

package host

// spawn clones a process that makes n system calls, stores their results and exits.
// If the first call does not return 0, it makes no other. Spawn returns the child's
// id, or a negated errno.
//
//go:noescape
func spawn(flags uintptr, steps *step, n int) (pid int)
