// Package poller runs the reader's work whenever a descriptor, a signal handler
// or the clock asks for it.
package poller
