package testenv

import "testing"

// spy is a test whose failure is only noted.
type spy struct {
	testing.TB
	failed bool
}

func (s *spy) Errorf(string, ...any) { s.failed = true }
func (s *spy) Failed() bool          { return s.failed }

func TestMeasure(t *testing.T) {
	for name, c := range map[string]struct {
		misses, runs int
		wrong, fails bool
	}{
		"a hit":                        {runs: 1},
		"a hit after misses":           {misses: 3, runs: 4},
		"misses only":                  {misses: 100, runs: 4, fails: true},
		"a wrong result":               {wrong: true, runs: 1, fails: true},
		"a wrong result beside a miss": {misses: 1, wrong: true, runs: 1, fails: true},
	} {
		test, runs := &spy{TB: t}, 0
		measure(test, func(m *Measurement) {
			if runs++; runs <= c.misses {
				m.Errorf("a miss")
			}
			if c.wrong {
				m.Test.Errorf("a wrong tag")
			}
		}, 0)
		if runs != c.runs || test.failed != c.fails {
			t.Errorf("%s: %d runs, failed %v; want %d, %v", name, runs, test.failed, c.runs, c.fails)
		}
	}
}
