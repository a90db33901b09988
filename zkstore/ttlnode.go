package zkstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/holdfast-lock/holdfast/store"
)

// An ephemeral node would go with a release or a crash, before an AtLeast time is over. So the
// grant adds a TTL node with the same sequence number, which holds the claim's place.
// The server sweeps such nodes only about once a minute, so a contender removes one as soon
// as its time is up.

const (
	// keepSlack lets one TTL node cover the Renews and the Release of its grant,
	// which count from a moment later.
	keepSlack = 100 * time.Millisecond
	// longestKeep is the most that a TTL node can have.
	longestKeep = (1<<40 - 1) * time.Millisecond
)

var errNoTTLNodes = fmt.Errorf("%w: AtLeast needs TTL nodes: start ZooKeeper with extendedTypesEnabled=true", store.ErrUnsupported)

// keep makes the claim's place outlast the session for d.
func (t *ownNode) keep(ctx context.Context, d time.Duration) error {
	now := time.Now()
	if d == 0 || !t.keptUntil.Before(now.Add(d)) {
		return nil
	}
	if d > longestKeep-keepSlack {
		return fmt.Errorf("%w: ZooKeeper keeps a node for at most %v", store.ErrUnsupported, longestKeep)
	}
	record, err := t.record(ctx)
	if err != nil {
		return err
	}
	l, err := t.connection(ctx)
	if err != nil {
		return err
	}
	d = (d + keepSlack).Truncate(time.Millisecond)
	record.Fence, t.mayHaveOthers = t.fence, true
	node := t.dir + "/" + t.layout.namePrefix(t.claim, d) + t.path[len(t.path)-sequenceDigits:]
	_, err = l.CreateTTL(node, record.Bytes(), zk.FlagTTL, t.acl, d)
	if errors.Is(err, zk.ErrNodeExists) { // an earlier attempt made it, and its time has begun
		_, err = l.Set(node, record.Bytes(), -1)
	}
	if err == nil {
		t.keptUntil = now.Add(d)
	}
	return lostIfGone(l.classify(err))
}

// serverClock is a reading of the leader's clock, and a time when it was past.
type serverClock struct {
	millis int64
	seen   time.Time
}

// now is never ahead of the leader's clock, and not far behind it.
func (s *session) now(ctx context.Context) (time.Time, error) {
	read := func() serverClock {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.clock
	}
	var err error
	if time.Since(read().seen) > time.Minute {
		err = s.writes.Submit(ctx, &write{wantsStat: true})
	}
	clock := read()
	return time.UnixMilli(clock.millis).Add(time.Since(clock.seen)), err
}

// ttlNodeTimer returns how long a TTL node lasts.
type ttlNodeTimer func(ctx context.Context, l *connection, node string, keep time.Duration) (time.Duration, error)

// timeLeftToShow also serves a user who may only read. That one cannot learn the
// leader's time, so this host's stands in.
func (s *session) timeLeftToShow(ctx context.Context, l *connection, node string, keep time.Duration) (time.Duration, error) {
	if left, err := s.timeLeft(ctx, l, node, keep); !errors.Is(err, zk.ErrNoAuth) {
		return left, err
	}
	exists, stat, err := l.Exists(node)
	if err != nil || !exists {
		return 0, l.classify(err)
	}
	return time.Until(time.UnixMilli(stat.Mtime).Add(keep)), nil
}

// timeLeft returns how long a TTL node lasts, and removes it if that is no time.
func (s *session) timeLeft(ctx context.Context, l *connection, node string, keep time.Duration) (time.Duration, error) {
	exists, stat, err := l.Exists(node)
	if err != nil || !exists {
		return 0, l.classify(err)
	}
	now, err := s.now(ctx)
	if left := time.UnixMilli(stat.Mtime + 1).Add(keep).Sub(now); err != nil || left > 0 {
		return left, err
	}
	switch err := l.Delete(node, stat.Version); {
	case errors.Is(err, zk.ErrBadVersion):
		return keep, nil
	case errors.Is(err, zk.ErrNoNode):
		return 0, nil
	default:
		return 0, l.classify(err)
	}
}
