// Soak runs hostile but legal programs under the profiler, at a high rate and on each
// engine. It fails on a crash, a hang, a data race (if built with -race), a leak or a
// changed result.
//
//	go run ./internal/test/soak -duration 15m -parallel 4
//	go run ./internal/test/soak -run 'cycles/(bpf|perf)' -slice 30s
//	go run ./internal/test/soak -stdlib
//
// Each run of a scenario is a child process of this program. With -stdlib it runs some
// of the standard library's tests instead, without the profiler and with it.
package main
