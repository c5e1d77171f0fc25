// Command bench measures what selfperf costs, beside its peers, and prints the tables
// of docs/overhead.md. Run it as root, from this folder:
//
//	go run . [-rows service,matrix,...] [-time 30s]
//
// Each profiler has a child process of its own. All of them live at once and take short
// turns at the same work, so that a machine whose speed drifts slows them all alike.
package main
