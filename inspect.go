package holdfast

import (
	"context"
	"iter"

	"github.com/holdfast-lock/holdfast/store"
)

type (
	// Entry describes one name: who holds it and who waits.
	Entry = store.Entry
	// Party is a holder or a waiter: its host, pid and label, since when, and
	// for a holder its fence and the time left.
	Party = store.Party
)

// Inspect describes name. A free name has no holders and no waiters.
func (c *Client) Inspect(ctx context.Context, name string) (Entry, error) {
	if err := c.checkCall(ctx, name); err != nil {
		return Entry{}, err
	}
	return c.store.Inspect(ctx, name)
}

// List describes the names that start with prefix and are held,
// in no set order. It reads a page at a time, so it is not a snapshot. An error
// is the last thing that it yields.
func (c *Client) List(ctx context.Context, prefix string) iter.Seq2[Entry, error] {
	err := c.check(ctx)
	if err == nil {
		err = checkText("the prefix", prefix, maxNameBytes)
	}
	if err != nil {
		return func(yield func(Entry, error) bool) { yield(Entry{}, err) }
	}
	return c.store.List(ctx, prefix)
}

// Break makes the holders of name fail their next renewal, and lets their
// leases run out, so it never makes two live holders. It reports whether the
// name was held.
func (c *Client) Break(ctx context.Context, name string) (held bool, err error) {
	if err := c.checkCall(ctx, name); err != nil {
		return false, err
	}
	return c.store.Break(ctx, name, false)
}

// BreakNow frees name at once. A holder that is alive learns of it only at its
// next renewal, and until then works beside the next holder: only fences keep
// its writes out. It reports whether the name was held.
func (c *Client) BreakNow(ctx context.Context, name string) (held bool, err error) {
	if err := c.checkCall(ctx, name); err != nil {
		return false, err
	}
	return c.store.Break(ctx, name, true)
}

func (c *Client) checkCall(ctx context.Context, name string) error {
	if err := c.check(ctx); err != nil {
		return err
	}
	return checkName(name)
}
