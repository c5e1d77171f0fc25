package wall

import "testing"

func TestAFollowerThatPanicsStillGivesBackTheMutexFraction(t *testing.T) {
	released := false
	f := &follower{reader: &reader{threads: new(threads)}} // it panics for want of a store
	f.inspector.holders.release = func() { released = true }
	defer func() {
		if cause := recover(); cause == nil || !released {
			t.Errorf("after the panic %v, released is %v", cause, released)
		}
	}()
	f.Close()
}
