package e2e

import (
	"context"
	"slices"
	"sync"

	"github.com/selfperf/selfperf/exporter"
)

// Keeper is an exporter that keeps its batches.
type Keeper struct {
	mu      sync.Mutex
	batches []*exporter.Batch
}

// Export implements [exporter.Exporter].
func (k *Keeper) Export(_ context.Context, batch *exporter.Batch) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.batches = append(k.batches, batch)
	return nil
}

// Shutdown implements [exporter.Exporter].
func (*Keeper) Shutdown(context.Context) error { return nil }

// Batches returns those so far, oldest first.
func (k *Keeper) Batches() []*exporter.Batch {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Clone(k.batches)
}
