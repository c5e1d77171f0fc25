package main

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"time"

	"github.com/selfperf/selfperf/internal/test/bench/load"
)

// match runs one load under several profilers at once.
type match struct {
	load      string
	profilers []string // besides none, which comes first
	rate      int
	poll      bool
	// busy has turns ten times as long, and counts only the CPU time in them. What a profiler
	// does each second then weighs as much as in a process that never rests.
	busy bool
	// The length is cut to whole intervals, so that each profiler exports as often.
	length, interval time.Duration
}

// blocksPerMatch is how many stretches a measurement has. They give its spread.
const blocksPerMatch = 20

// play returns the players, none first. It measures from after their first export:
// what a profiler does only once is not part of its steady cost.
func (b *bench) play(m match) (players []*player, err error) {
	defer func() {
		for _, p := range players {
			err = errors.Join(err, b.finish(p))
		}
	}()
	for _, name := range append([]string{none}, m.profilers...) {
		p, err := b.launch(setup{Profiler: name, Load: m.load, Rate: m.rate, Interval: m.interval, Poll: m.poll})
		if err != nil {
			return players, err
		}
		players = append(players, p)
	}
	warmUp, err := m.block(players, time.Now().Add(m.interval+m.interval/5))
	if err != nil {
		return players, err
	}
	for i, p := range players {
		p.warmUp = warmUp[i].cpu
	}
	return players, m.measure(players)
}

func (m match) measure(players []*player) (err error) {
	for _, p := range players {
		if p.before, err = p.ask(askStatus); err != nil {
			return err
		}
	}
	began, length := time.Now(), max(m.length.Truncate(m.interval), m.interval)
	for i := range time.Duration(blocksPerMatch) {
		blocks, err := m.block(players, began.Add(length*(i+1)/blocksPerMatch))
		if err != nil {
			return err
		}
		for j, p := range players {
			p.blocks = append(p.blocks, blocks[j])
		}
	}
	for _, p := range players {
		var errs [3]error
		p.rss, errs[0] = p.memory("VmRSS")
		p.peakRSS, errs[1] = p.memory("VmHWM")
		p.after, errs[2] = p.ask(askStatus)
		err = errors.Join(err, errors.Join(errs[:]...))
	}
	return err
}

// block deals rounds of turns until a time. All of a player's CPU time counts, also
// what it uses between its turns.
func (m match) block(players []*player, until time.Time) (blocks []block, err error) {
	blocks = make([]block, len(players))
	readClocks := func() { // the second call leaves the difference
		for i, p := range players {
			cpu, failure := p.cpu()
			blocks[i].cpu, err = cpu-blocks[i].cpu, errors.Join(err, failure)
		}
	}
	began := time.Now()
	readClocks()
	if load.IsIdle(m.load) {
		time.Sleep(time.Until(until))
	} else {
		for more := true; more; more = err == nil && time.Now().Before(until) {
			err = errors.Join(err, m.round(players, blocks))
		}
	}
	readClocks()
	for i := range blocks {
		if blocks[i].wall = time.Since(began); m.busy {
			blocks[i].cpu, blocks[i].wall = blocks[i].inTurns.cpu, blocks[i].inTurns.wall
		}
	}
	return blocks, err
}

// round gives each player a turn, in a random order. Two play at a time, unless the
// load measures latency.
func (m match) round(players []*player, blocks []block) error {
	order := make(chan int, len(players))
	for _, i := range rand.Perm(len(players)) {
		order <- i
	}
	close(order)
	lanes := min(2, runtime.NumCPU())
	if players[0].client != nil || players[0].Load == load.Slow || players[0].Load == load.Gaps {
		lanes = 1
	}
	errs := make([]error, len(players))
	var wg sync.WaitGroup
	for range lanes {
		wg.Go(func() {
			for i := range order {
				if m.busy {
					errs[i] = players[i].longTurn(&blocks[i])
				} else {
					errs[i] = players[i].turn(&blocks[i])
				}
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}
