// Package memory reads this process's own memory without the risk of a fault, on Linux.
package memory
