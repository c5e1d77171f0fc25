// Package history tests what real processes keep of their past: when they work, when they
// change, and when they are killed.
package history
