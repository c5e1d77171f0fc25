// Command plugin is Go code that the host loads once it is running.
package main

//go:noinline
func opaque(f func()) { f() }

func inlined(f func()) { opaque(f) }

// Call calls f.
func Call(f func()) { inlined(f) }

func main() {}
