// Package ticks tests what samples at the scheduler's tick make of the loads that are hard for
// them: frequent context switches, short threads, work in step with the tick, and C code that
// cannot take a signal.
package ticks
