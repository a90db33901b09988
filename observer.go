package holdfast

import (
	"context"
	"time"
)

// Observer is told what a client does, for metrics and traces. It is called
// from many goroutines and should return quickly. For an event that belongs to
// a call, ctx has the values of that call's context.
type Observer func(ctx context.Context, event Event)

// Event is one thing that happened. Fields that do not apply are zero.
type Event struct {
	Kind EventKind
	// Name is the lock's name, or the first of several.
	Name     string
	Label    string
	Fence    int64
	Duration time.Duration
	Err      error
	// Size is the number of operations in a batch.
	Size int
}

// EventKind says what an [Event] reports.
type EventKind int

const (
	// EventAcquired is a call that got its lease after waiting for Duration.
	EventAcquired EventKind = iota + 1
	// EventRefused is a call that failed with Err after waiting for Duration.
	EventRefused
	// EventUnlocked is a lease that was unlocked after being held for Duration.
	// Err is what Unlock returned.
	EventUnlocked
	// EventLost is a grant that ended with Err while it was held.
	EventLost
	// EventRenewalFailed is one renewal that failed with Err and will be retried.
	EventRenewalFailed
	// EventBatch is a round trip to the store with Size operations.
	EventBatch
)

func (c *Client) observe(ctx context.Context, event Event) {
	if c.observer != nil {
		c.observer(ctx, event)
	}
}
