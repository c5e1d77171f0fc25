// Package cload is C code that is hard to sample with signals.
package cload
