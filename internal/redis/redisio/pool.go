package redisio

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast/store"
)

const (
	// surplusIdle is how long a connection that a crowd needed outlasts it.
	surplusIdle = 5 * time.Second
	// borrowWait is the longest wait for a connection that is in use, before one more is opened.
	borrowWait = 50 * time.Millisecond
)

// conn is a connection, and what has been learnt on it.
type conn struct {
	transport
	// address is what was dialled.
	address string
	// epoch is what the last examination on this connection found.
	epoch *Epoch
	// epochText is [Result.Epoch], as read at epochRead.
	epochText string
	epochRead time.Time

	rested   time.Time
	borrowed bool // background work is using it
}

// pool is the connections to one server. It has no limit of its own: its users
// bound how many round trips they have in flight.
type pool struct {
	dial func(context.Context) (*conn, error)
	// keep is how many idle connections stay open for good.
	keep int

	mu         sync.Mutex
	open       map[*conn]struct{}
	idle       []*conn // the most recently used last
	inUse      int
	borrowed   int           // of those in use
	freed      chan struct{} // closed by the next put; nil if nobody waits
	generation int           // rises at each reset
	trimming   *time.Timer
	closed     bool
}

func newPool(keep int, dial func(context.Context) (*conn, error)) *pool {
	return &pool{dial: dial, keep: keep, open: map[*conn]struct{}{}}
}

// get returns an idle connection or a new one. The caller must put it back.
//
// A lease's renewals and the heartbeat start together, and would keep a second connection
// open by meeting again and again. So a call waits for a connection that background work
// has borrowed, which is also quicker than dialling.
func (p *pool) get(ctx context.Context) (*conn, error) { return p.checkOut(ctx, false) }

// borrow is get for background work, which is in no hurry and waits for any connection in use.
func (p *pool) borrow(ctx context.Context) (*conn, error) { return p.checkOut(ctx, true) }

func (p *pool) checkOut(ctx context.Context, background bool) (*conn, error) {
	var waitOver <-chan time.Time
	for mayWait := true; ; {
		c, freed := p.reserve(background, mayWait)
		switch {
		case freed != nil:
			if waitOver == nil {
				waitOver = time.After(borrowWait)
			}
			select {
			case <-freed:
			case <-waitOver:
				mayWait = false
			case <-ctx.Done():
				mayWait = false
			}
		case c == nil:
			return p.dialReserved(ctx)
		case c.take():
			return c, nil
		default:
			c.close()
			p.put(c)
		}
	}
}

// reserve returns an idle connection, or else a channel to wait on. With neither, the caller must dial.
func (p *pool) reserve(background, mayWait bool) (c *conn, freed <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		c, p.idle = p.idle[last], p.idle[:last]
		if c.borrowed = background; background {
			p.borrowed++
		}
	} else if mayWait && (p.borrowed > 0 || background && p.inUse > 0) {
		if p.freed == nil {
			p.freed = make(chan struct{})
		}
		return nil, p.freed
	}
	p.inUse++
	return c, nil
}

// dialReserved opens the connection that reserve has already counted as in use.
func (p *pool) dialReserved(ctx context.Context) (*conn, error) {
	c, err := p.connect(ctx)
	if err != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.inUse--
	}
	return c, err
}

// connect returns a new connection, which the caller must discard.
func (p *pool) connect(ctx context.Context) (*conn, error) {
	p.mu.Lock()
	generation, closed := p.generation, p.closed
	p.mu.Unlock()
	if closed {
		return nil, store.ErrClosed
	}
	c, err := p.dial(ctx)
	if err != nil {
		return nil, Classify(err)
	}
	p.mu.Lock()
	current := generation == p.generation
	if current {
		p.open[c] = struct{}{}
	}
	p.mu.Unlock()
	if !current {
		// It may lead to the server that the reset has left behind.
		c.close()
		return p.connect(ctx)
	}
	return c, nil
}

func (p *pool) put(c *conn) {
	usable := c.rest()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.inUse--; c.borrowed {
		p.borrowed--
	}
	if p.freed != nil {
		close(p.freed)
		p.freed = nil
	}
	if _, open := p.open[c]; !open || !usable {
		delete(p.open, c)
		return
	}
	c.rested = time.Now()
	p.idle = append(p.idle, c)
	p.trimLater()
}

func (p *pool) discard(c *conn) {
	c.close()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.open, c)
}

// has reports whether c has outlived every reset.
func (p *pool) has(c *conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, open := p.open[c]
	return open
}

// do sends commands that need no guarantee, in one round trip.
func (p *pool) do(ctx context.Context, commands ...*redis.Cmd) error {
	c, err := p.borrow(ctx)
	if err != nil {
		return err
	}
	defer p.put(c)
	return Classify(c.exchange(ctx, 0, commands...))
}

func (p *pool) trimLater() {
	if p.trimming != nil || len(p.idle) <= p.keep {
		return
	}
	p.trimming = time.AfterFunc(surplusIdle, func() {
		p.drop(func(c *conn, idle bool) bool {
			return idle && time.Since(c.rested) >= surplusIdle && slices.Index(p.idle, c) < len(p.idle)-p.keep
		})
		p.mu.Lock()
		defer p.mu.Unlock()
		p.trimming = nil
		p.trimLater()
	})
}

// dropIdle follows a failure. The other connections are probably dead too, and
// each would cost a call to find that out.
func (p *pool) dropIdle() { p.drop(func(_ *conn, idle bool) bool { return idle }) }

// reset closes every connection but spared, which may be nil, even those in use
// or being dialled.
func (p *pool) reset(spared *conn) {
	p.mu.Lock()
	p.generation++
	p.mu.Unlock()
	p.drop(func(c *conn, _ bool) bool { return c != spared })
}

// drop calls doomed under the mutex.
func (p *pool) drop(doomed func(c *conn, idle bool) bool) {
	var dropped []*conn
	p.mu.Lock()
	for c := range p.open {
		if doomed(c, slices.Contains(p.idle, c)) {
			dropped = append(dropped, c)
			delete(p.open, c)
		}
	}
	p.idle = slices.DeleteFunc(p.idle, func(c *conn) bool { return slices.Contains(dropped, c) })
	p.mu.Unlock()
	for _, c := range dropped {
		c.close()
	}
}

func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	if p.trimming != nil {
		p.trimming.Stop()
	}
	p.mu.Unlock()
	p.reset(nil)
}
