package budget

import (
	"cmp"
	"slices"
	"time"
)

// Thread is what a thread did in one stretch of time.
type Thread struct {
	ID       int32
	CPU      time.Duration
	Switches time.Duration // what its context switches cost with perf events, or would have
	Opening  time.Duration // what giving it perf events would cost
	HasEvent bool
}

func (t *Thread) price() time.Duration {
	if t.HasEvent {
		return t.Switches
	}
	return t.Switches + t.Opening
}

func (t *Thread) worth() float64 { return float64(t.CPU) / float64(t.price()+time.Microsecond) }

// IsBusy reports whether a thread ran for enough of a stretch to take another's place.
// Otherwise a program with many threads that seldom run would only move events about.
func IsBusy(cpu, elapsed time.Duration) bool { return cpu >= elapsed/50 }

// Plan says which threads are to gain and lose perf events.
type Plan struct {
	Rise, Fall []int32
	Spared     int           // threads that go without for lack of room
	Opening    time.Duration // the cost of Rise
}

// Offer is what perf events can be had in the next stretch.
type Offer struct {
	Room   time.Duration
	Places int // for so many threads
	// Standing is paid besides the threads' own prices, while any thread has an event.
	Standing time.Duration
	// A thread that costs more than this must also run for eight times its price. That
	// keeps savings from one that does little but switch, such as the runtime's monitor.
	Trifle time.Duration
}

// Place gives perf events to the threads that yield most CPU time for their cost, as
// far as the offer allows. Elapsed is the length of the last stretch. It reorders threads.
func Place(threads []Thread, offer Offer, elapsed time.Duration) Plan {
	rank := func(t *Thread) float64 {
		if !t.HasEvent && !IsBusy(t.CPU, elapsed) {
			return -1
		}
		return t.worth()
	}
	slices.SortStableFunc(threads, func(a, b Thread) int { return cmp.Compare(rank(&b), rank(&a)) })
	plan, yield := fill(threads, offer)
	if yield == 0 && offer.Standing > 0 { // idle threads are not worth it
		spared := plan.Spared
		plan, _ = fill(threads, Offer{})
		plan.Spared = spared
	}
	return plan
}

// fill takes threads in their order, and returns the CPU time of those that it took.
func fill(threads []Thread, offer Offer) (plan Plan, yield time.Duration) {
	room, places := offer.Room-offer.Standing, offer.Places
	for _, t := range threads {
		affordable := t.price() <= room && t.Switches <= max(offer.Trifle, t.CPU/8)
		if !affordable && t.price() > 0 {
			plan.Spared++
		}
		if !affordable || places <= 0 {
			if t.HasEvent {
				plan.Fall = append(plan.Fall, t.ID)
			}
			continue
		}
		room, places, yield = room-t.price(), places-1, yield+t.CPU
		if !t.HasEvent {
			plan.Rise, plan.Opening = append(plan.Rise, t.ID), plan.Opening+t.Opening
		}
	}
	return plan, yield
}
