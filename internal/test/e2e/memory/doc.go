// Package memory tests the runtime's profiles of memory and contention: their tags, their
// bounds and their cost, and the search for a leak.
package memory
