package profiler

import "context"

// Bind returns a function that calls f under the tags of ctx, on whichever goroutine runs it. It
// carries tags into an errgroup or a pool of workers:
//
//	g.Go(profiler.Bind(ctx, fetchPrices))
//
// A worker that was started earlier has none of a request's tags without it. A new goroutine has
// them in most profiles, but in those of memory and contention only with it.
func Bind(ctx context.Context, f func(context.Context) error) func() error {
	return func() (err error) {
		Do(ctx, func(ctx context.Context) { err = f(ctx) })
		return err
	}
}
