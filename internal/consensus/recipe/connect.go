package recipe

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// redialPause is how long a server that failed is left alone, while others are still being tried.
const redialPause = 200 * time.Millisecond

// Dialer connects to whichever of several servers answers first, so that a frozen
// one costs only its head start, and a slow one is not given up.
type Dialer[C any] struct {
	// Servers is how many there are. They are tried in order.
	Servers int
	// HeadStart is how long one is tried before the next is tried beside it.
	HeadStart time.Duration
	// Dial must return when its context ends, and in bounded time.
	Dial func(ctx context.Context, server int) (C, error)
	// Discard closes a connection that came second.
	Discard func(C)
}

type dialed[C any] struct {
	server int
	conn   C
	err    error
}

// Connect fails once every server has, or as soon as one says [store.ErrLost].
func (d Dialer[C]) Connect(ctx context.Context) (conn C, server int, err error) {
	var dialing sync.WaitGroup
	defer dialing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	results, failed := make(chan dialed[C]), map[int]bool{}
	next := time.NewTimer(0)
	defer next.Stop()
	for started := 0; len(failed) < d.Servers; {
		select {
		case <-next.C:
			if server := started; server < d.Servers {
				dialing.Go(func() { d.keepDialing(ctx, server, results) })
				started++
				next.Reset(d.HeadStart)
			}
		case r := <-results:
			if r.err == nil || errors.Is(r.err, store.ErrLost) {
				return r.conn, r.server, r.err
			}
			// A refused connection is the error only if no server has more to say.
			if err == nil || !strings.Contains(r.err.Error(), "connection refused") {
				err = r.err
			}
			if !failed[r.server] {
				failed[r.server] = true
				next.Reset(0)
			}
		case <-ctx.Done():
			return conn, 0, ctx.Err()
		}
	}
	return conn, 0, err
}

// keepDialing tries again after a failure. Otherwise, while a frozen leader hangs,
// nobody would notice that the others have finished their election.
func (d Dialer[C]) keepDialing(ctx context.Context, server int, results chan<- dialed[C]) {
	for ctx.Err() == nil {
		conn, err := d.Dial(ctx, server)
		select {
		case results <- dialed[C]{server, conn, err}:
		case <-ctx.Done():
			if err == nil {
				d.Discard(conn)
			}
		}
		if err == nil {
			return
		}
		select {
		case <-time.After(redialPause):
		case <-ctx.Done():
		}
	}
}

// RenewAll has the client renew its grants at once, unless ctx has ended. It is for a broken
// connection: the server may come back without its data, and give their names to others. A holder
// that waited for its usual renewal would work beside them for a third of its TTL.
func RenewAll(ctx context.Context, hooks store.Hooks) {
	if ctx.Err() == nil {
		hooks.Distrust(func(*store.Claim) bool { return true }, time.Time{})
	}
}
