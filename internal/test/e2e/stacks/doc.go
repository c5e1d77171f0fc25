// Package stacks tests that stacks are whole and rightly named at every boundary: in Go,
// into the kernel, into C and back.
package stacks
