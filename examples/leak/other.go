//go:build !cgo || !linux

package main

import "log"

func main() { log.Fatal("this example needs Linux and a C compiler") }
