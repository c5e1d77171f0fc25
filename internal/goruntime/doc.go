// Package goruntime is the one place that knows the insides of the Go runtime:
// the layout of g and m, the function tables, and the label set.
//
// Nothing here goes by version number. Offsets come from the type descriptors
// that the runtime carries for itself, and [Load] checks them against a live
// goroutine. The few functions reached by linkname are those that the runtime
// has promised to keep, and those that it exports to runtime/pprof for its records.
package goruntime
