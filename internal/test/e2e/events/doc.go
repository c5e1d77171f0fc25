// Package events tests all events but plain CPU time and wall time, the flight recorder,
// and profile-guided optimisation, through the public API.
package events
