// Package hostile is C and C++ that is legal, and hard on a profiler. Each function
// checks its own result. Without cgo it can only build libraries.
package hostile
