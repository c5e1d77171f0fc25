//go:build !linux

package main

import "log"

func main() { log.Fatal("this is the init of a Linux guest") }
