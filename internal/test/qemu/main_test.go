package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/selfperf/selfperf/internal/test/qemu/plan"
)

// A guest that fails or dies must never pass for one that succeeded.
func TestRelay(t *testing.T) {
	var out strings.Builder
	if err := relay(&out, strings.NewReader("PASS\r\n"+plan.StatusPrefix+"0\r\nbye")); err != nil || out.String() != "PASS\nbye\n" {
		t.Errorf("got %q, %v", &out, err)
	}
	if err := relay(&out, strings.NewReader(plan.StatusPrefix+"3\r\n")); !errors.Is(err, guestStatus(3)) {
		t.Errorf("for status 3: %v", err)
	}
	if relay(&out, strings.NewReader("PASS\r\nKernel panic\r\n")) == nil {
		t.Error("a guest without a status passed")
	}
}
