package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/test/bench/load"
)

func milliseconds(d time.Duration) string { return fmt.Sprintf("%.1f", d.Seconds()*1e3) }

// slow compares the median of the turns' 99th percentiles.
func (b *bench) slow() error {
	players, err := b.play(match{load: load.Slow, profilers: []string{control, slowRequests}, length: b.length, interval: b.interval})
	if err != nil {
		return err
	}
	base := players[0]
	b.head("profiler", "p99 latency", "added µs of CPU time a request", "added MiB at the peak", "captured")
	for _, p := range players[1:] {
		requests := p.each(func(b block) float64 { return float64(b.turns) * load.SlowPerTurn })
		b.line(p.Profiler, ratio(p.latencies(0.5), base.latencies(0.5)).text(3), ratio(p.extra(base), requests).times(1e-3).text(1),
			mebibytes(p.peakRSS-base.peakRSS), fmt.Sprint(p.after.Status.SlowRequests))
	}
	return nil
}

// large measures programs that are idle, and whose runtime profiles are large.
func (b *bench) large() error {
	b.head("load", "profiler", "% of a core", "added MiB at the peak", "start, ms", "slowest Status, ms")
	for _, m := range []match{
		{load: load.Stacks, profilers: []string{memoryEvents, godeltaprofHeap}},
		{load: load.ManyStacks, profilers: []string{memoryEvents, godeltaprofHeap}},
		{load: load.Million, profilers: []string{goroutineEvent, wallEvent}},
	} {
		m.length, m.interval, m.poll = b.length*2/3, b.interval, true
		players, err := b.play(m)
		if err != nil {
			return err
		}
		for _, p := range players[1:] {
			b.line(m.load, p.Profiler, p.coreShare(players[0]).text(2), mebibytes(p.peakRSS-players[0].peakRSS),
				milliseconds(p.hello.Start), milliseconds(p.after.SlowestStatus))
		}
	}
	return nil
}

// tick times interrupts by the gaps that they leave in a thread that reads the clock.
func (b *bench) tick() (err error) {
	const rounds = 10
	median := func(p *player) float64 {
		var turns block
		for end := time.Now().Add(b.length / rounds / 6); err == nil && (turns.turns == 0 || time.Now().Before(end)); {
			err = p.turn(&turns)
		}
		return float64(quantile(append(turns.latencies, 0), 0.5))
	}
	launch := func(name string, rate int) *player {
		p, failure := b.launch(setup{Profiler: name, Load: load.Gaps, Rate: rate, Interval: b.interval})
		if failure != nil {
			err = failure
		}
		return p
	}
	plain, bare := launch(none, 10_000), launch(bareEvent, 10_000)
	if err != nil {
		return err
	}
	var event, neighbour, probe, reader, ones []float64
	for i := 0; i < rounds && err == nil; i++ {
		alone := median(bare)
		ours := launch(tickOnly, int(time.Second/clock.Tick()))
		if err != nil {
			break
		}
		beside := median(bare)
		ours.before, _ = ours.ask(askStatus)
		sampled := median(ours)
		ours.after, _ = ours.ask(askStatus)
		taken, _ := ours.samples()
		event, neighbour, probe = append(event, alone), append(neighbour, beside-alone), append(probe, sampled-median(plain))
		reader, ones = append(reader, float64(ours.after.Others-ours.before.Others)/max(1, taken)), append(ones, 1)
		if failure := b.finish(ours); failure != nil {
			err = failure
		}
	}
	if err = errors.Join(err, b.finish(plain), b.finish(bare)); err != nil {
		return err
	}
	b.head("what", "µs", "against "+bareEvent)
	whole := make([]float64, rounds)
	for i := range whole {
		whole[i] = probe[i] + reader[i]
	}
	for _, row := range []struct {
		what   string
		values []float64
	}{
		{bareEvent, event}, {"the probe on a tick", probe}, {"with all that the other threads do", whole}, {"added to a timer of another process", neighbour},
	} {
		b.line(row.what, ratio(row.values, ones).times(1e-3).text(2), ratio(row.values, event).text(2))
	}
	return nil
}
