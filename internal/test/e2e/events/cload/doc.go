// Package cload is work in C: a chain of calls, a wait for a lock, and a library that
// comes and goes.
package cload
