// Package account decides what samples stand for. It only computes: callers pass in clock
// readings and what their triggers claim, and get values back.
//
// A [CPU] holds samples of CPU time to the process's clock, and a [Counter] those of any
// other event to the kernel's count. A [Lockstep] tells when the scheduler's tick has stopped
// being a fair sample.
package account
