package sale

import (
	"context"
	"errors"
	"time"
)

// A refusal stores nothing, so no commit checks it. A primary that has been replaced, but
// still answers, would say "sold out" to a buyer who has an order on the new one. Asking the
// database about every refusal would slow the crowd down, so a shop uses a read lease, as a
// Raft leader does:
//
//   - Once it has seen that a server's log has the database's latest entry, it believes that
//     server for readLeaseLength, counted from before it asked the database.
//   - Whoever starts the segment on another server first writes to the database, so that no
//     lease on the old one is renewed, and then waits until those that remain have run out.
const readLeaseLength = 250 * time.Millisecond

// readLease says that from since, and for its length, only this server can have made orders.
type readLease struct {
	server string
	since  time.Time
}

// source is the server that gave an answer, and when it was asked.
type source struct {
	server string
	sent   time.Time
	// replicated is set if the answer has waited for the replicas. None of them had been promoted then.
	replicated bool
}

// left returns how much of the lease remained when the answer was asked for. It is negative if none did.
func (l *readLease) left(answer source) time.Duration {
	switch {
	case l == nil || l.server != answer.server:
		return -1
	case l.server == "": // nobody would notice its successor and wait, so only a later check counts
		return l.since.Sub(answer.sent)
	}
	return readLeaseLength - answer.sent.Sub(l.since)
}

// outwaitReadLeases returns once the leases that began before fenced have run out, also by a slower clock.
func outwaitReadLeases(ctx context.Context, fenced time.Time) error {
	return sleep(ctx, time.Until(fenced.Add(readLeaseLength+readLeaseLength/50)))
}

// awaitReadLease returns nil if an answer that waited for no commit can be passed on.
func (g *segment) awaitReadLease(ctx context.Context, answer source) error {
	if answer.replicated {
		return nil
	}
	// The first renewal that the answer waits for may have begun too early for it.
	for range 3 {
		left := g.readLease.Load().left(answer)
		if left >= 0 {
			// A crowd never waits, since its lease is renewed halfway.
			if left < readLeaseLength/2 && answer.server != "" && !g.renewing.Load() && !g.renewing.Swap(true) {
				g.shop.start("renew "+g.route, g.renewReadLease)
			}
			return nil
		}
		if err := g.shop.share(ctx, "renew "+g.route, g.renewReadLease); err != nil {
			return err
		}
	}
	return errAgain // the shop has gone over to another server
}

func (g *segment) renewReadLease(ctx context.Context) error {
	defer g.renewing.Store(false)
	// A database that hangs is given up on before the callers' own wait ends.
	asking, cancel := context.WithTimeout(ctx, longestWait/2)
	defer cancel()
	err := g.compareWithDatabase(asking)
	if !errors.Is(err, ErrUnavailable) || errors.Is(err, ErrRecovering) {
		return err
	}
	// Without the database, refusals go on only where there is no replica that could have been promoted.
	result := g.send(ctx, true, summaryScript)
	if result.Err != nil || result.Replicated {
		return err
	}
	g.readLease.Store(&readLease{result.Epoch, result.Sent})
	return nil
}

// compareWithDatabase starts a read lease, unless the database has entries that the segment lacks.
func (g *segment) compareWithDatabase(ctx context.Context) error {
	if g.shop.hasDatabase() {
		return g.flush(ctx) // the log's writer starts one whenever it has seen the two agree
	}
	probed, err := g.probe(ctx)
	if err == nil {
		g.readLease.Store(&readLease{probed.server, probed.sent})
	}
	return err
}
