// Package clock reads the monotonic clock and the CPU clocks, and sets timers on the latter.
// The clocks of single threads, and the timers, are for Linux only.
package clock
