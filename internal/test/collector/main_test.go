package collector

import (
	"os"
	"strings"
	"testing"
)

// TestMain keeps the developer's own settings, and their backend, out of the tests.
func TestMain(m *testing.M) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "OTEL_") || strings.HasPrefix(name, "SELFPERF_") && name != "SELFPERF_TEST_NO_SKIP" {
			os.Unsetenv(name)
		}
	}
	m.Run()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
