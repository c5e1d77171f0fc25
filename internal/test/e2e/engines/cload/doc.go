// Package cload is work in C: in a library of the distribution, and on short threads.
package cload
