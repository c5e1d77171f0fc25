// Package perf opens Linux perf events on this process's threads, and reads
// their rings. It knows the kernel's layouts and holds no policy.
package perf
