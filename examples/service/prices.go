package main

import (
	"fmt"
	"io"
	"sync"
	"time"
)

// prices is a cache with a fault: its reload holds the lock while it waits for the source.
var prices struct {
	sync.Mutex
	version int
}

func lookUpPrice(w io.Writer, _ tenant) error {
	prices.Lock()
	defer prices.Unlock()
	_, err := fmt.Fprintln(w, prices.version)
	return err
}

// reloadPrices closes locked once it has the lock.
func reloadPrices(locked chan<- struct{}) {
	prices.Lock()
	defer prices.Unlock()
	close(locked)
	time.Sleep(400 * time.Millisecond)
	prices.version++
}
