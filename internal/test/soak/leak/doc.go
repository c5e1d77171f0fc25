// Package leak finds what a profiler has left in its process, on Linux.
package leak
