package faultrun

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/internal/hostclock"
)

// A fault may outlast the short leases that the clients contend with, so their loss proves
// nothing. Each client of a durable store therefore also keeps one lease for its whole life,
// which no fault may end.

// lifelongTTL is holdfast's default.
const lifelongTTL = 30 * time.Second

// lifelong is the latest news of such a lease.
type lifelong struct {
	Client int
	// Until is how long it is promised, or when it ended.
	Until time.Duration
	// Lost is why it ended, if it has.
	Lost string
}

// holdForLife reports each renewal. It returns when the lease is lost.
func (c *client) holdForLife(ctx context.Context, locks *holdfast.Client) {
	lease, err := locks.Lock(ctx, fmt.Sprint("lifelong-", os.Getpid()), holdfast.TTL(lifelongTTL))
	if err != nil {
		c.fail(err)
	}
	for reported := (time.Time{}); lease.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
		if until := lease.Until(); until.After(reported) {
			reported = until
			c.send(message{Lifelong: &lifelong{Client: c.Number, Until: promised(fencedGrant{Lease: lease})}})
		}
	}
	c.send(message{Lifelong: &lifelong{Client: c.Number, Until: hostclock.Now(), Lost: context.Cause(lease.Context()).Error()}})
}

// awaitLifelong waits until each lifelong lease is promised beyond until, or is lost.
func (r *run) awaitLifelong(until time.Duration) {
	if r.topology.durable {
		testserver.Await(r.t, "the lifelong leases", func() error { return r.history.promisedBeyond(until) })
	}
}

func (h *history) promisedBeyond(until time.Duration) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, lease := range h.lifelong {
		if lease.Lost == "" && lease.Until <= until {
			return errors.New("one has not been renewed")
		}
	}
	return nil
}
