// Package requests tests wall time, span tags and slow requests through the
// public API. It holds the C that those tests call, which a test file cannot.
package requests
