//go:build !(linux && (amd64 || arm64))

package main

import "log"

func main() { log.Fatal("the soak needs Linux on amd64 or arm64") }
