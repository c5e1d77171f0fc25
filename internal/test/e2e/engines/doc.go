// Package engines holds the conformance suite, which runs on every engine and under
// each set of rights, and the tests of choosing an engine.
package engines
