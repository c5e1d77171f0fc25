// Package budget tests the overhead budget on the real kernel.
package budget
