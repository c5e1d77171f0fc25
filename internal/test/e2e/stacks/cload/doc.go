// Package cload is C work with hard stacks. Each step takes about a millisecond. The
// names of its C functions begin with "cs_".
package cload
