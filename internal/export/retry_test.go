package export

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestRetryOutsideAQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var times []time.Time
		send := func(context.Context) error {
			times = append(times, time.Now())
			return &Transient{Err: errors.New("busy"), After: 3 * time.Second}
		}
		if err := Retry(t.Context(), Key{}, send); err == nil || time.Since(times[0]) > retryBudget || len(times) < 6 {
			t.Fatalf("Retry returned %v after %d attempts in %v", err, len(times), time.Since(times[0]))
		}
		jitter := false
		for i, seconds := range []time.Duration{3, 3, 3, 4, 8} {
			pause, least := times[i+1].Sub(times[i]), seconds*time.Second
			if pause < least || pause > least*3/2 {
				t.Errorf("pause %d is %v, want %v or up to half more", i, pause, least)
			}
			jitter = jitter || pause != least
		}
		if !jitter {
			t.Error("there is no jitter")
		}
	})
}
