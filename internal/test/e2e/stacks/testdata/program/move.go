package main

import (
	"log"
	"os"
	"reflect"

	"github.com/selfperf/selfperf/internal/test/e2e/load"
)

// MOVE_TEXT is "all", or "part" for the code from load.Spin on.
func init() {
	if how := os.Getenv("MOVE_TEXT"); how != "" {
		if err := load.MoveText(reflect.ValueOf(load.Spin).Pointer(), how == "all"); err != nil {
			log.Fatal(err)
		}
	}
}
