//go:build !race && !asan && !msan

package goruntime

const instrumented = false
