// Package harm tests that a profiled program behaves as before, and that the profiler's
// appetite is bounded. What can hang a process for good needs a watchdog outside it, and
// is in the soak command.
package harm
