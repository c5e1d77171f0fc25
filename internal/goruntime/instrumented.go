//go:build race || asan || msan

package goruntime

// instrumented says that the compiler has added calls which need a processor.
const instrumented = true
