package zkstore

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/holdfast-lock/holdfast/internal/consensus/recipe"
)

// The offset of fences (see [recipe.Offset]) is the name of the only child of
// ROOT/%offset. Every join changes that child. So a join with an offset that has
// been replaced fails, and the child's Mzxid is that of the last join.

// cachedOffset is the offset as one connection has read it.
type cachedOffset struct {
	mu      sync.Mutex
	current *recipe.Offset // nil before the first read
	// connected is the time, on the leader's clock, that fences on this connection must reach.
	connected time.Time
}

func (b *backend) offsetDirectory() string { return b.root + "/%offset" }

func (b *backend) offsetNode(offset recipe.Offset) string {
	return b.offsetDirectory() + "/" + strconv.FormatInt(int64(offset), 10)
}

// offsetOn returns the offset to join with on l. It asks the server if what it
// has is stale, which is nil at the first call.
func (b *backend) offsetOn(l *connection, stale *recipe.Offset) (*recipe.Offset, error) {
	cache := &l.offset
	cache.mu.Lock()
	defer cache.mu.Unlock()
	for cache.current == stale {
		now, err := b.txnStat(l)
		if err != nil {
			return nil, err
		}
		if cache.connected.IsZero() {
			cache.connected = time.UnixMilli(now.Mtime)
		}
		switch offset, err := b.raiseOffset(l, now, cache.connected); {
		case err == nil:
			cache.current = &offset
		case errors.Is(err, zk.ErrBadVersion), errors.Is(err, zk.ErrNodeExists), errors.Is(err, zk.ErrNoNode): // another client came first
		default:
			return nil, fmt.Errorf("%w, at %s", err, b.offsetDirectory())
		}
	}
	return cache.current, nil
}

// raiseOffset returns an offset whose fences reach the time connected. Of clients
// that connect together one writes it, and the others find that enough.
func (b *backend) raiseOffset(l *connection, now *zk.Stat, connected time.Time) (recipe.Offset, error) {
	acl, err := b.offsetACL(l)
	if err != nil {
		return 0, err
	}
	dir := b.offsetDirectory()
	var ops []any
	children, stat, err := l.Children(dir)
	switch {
	case errors.Is(err, zk.ErrNoNode):
		ops = append(ops, &zk.CreateRequest{Path: dir, Acl: acl})
	case err != nil:
		return 0, l.classify(err)
	case slices.Contains(children, strconv.Itoa(int(recipe.Disabled))) && len(children) == 1:
		return recipe.Disabled, nil
	default:
		ops = append(ops, &zk.SetDataRequest{Path: dir, Version: stat.Version})
	}

	var old recipe.Offset
	last := now.Mzxid
	for _, child := range children {
		ops = append(ops, &zk.DeleteRequest{Path: dir + "/" + child, Version: -1})
		number, _ := strconv.ParseInt(child, 10, 64) // anything else counts as no offset
		if number == 0 {
			continue
		}
		_, stat, err := l.Get(dir + "/" + child)
		if err != nil {
			return 0, l.classify(err)
		}
		// An election adds 2^32 to the zxid, which would put fences 38 hours ahead of
		// the clock. So each epoch gets a new offset, which goes on from the last join.
		// No join can follow that one, since an election breaks every connection.
		if old = recipe.Offset(number); epoch(stat.Mzxid) != epoch(now.Mzxid) {
			last = stat.Mzxid
		} else if old.Reaches(now.Mzxid, connected) {
			return old, nil
		}
	}
	raised := old.Raised(last, now.Mzxid, time.UnixMilli(now.Mtime))
	_, err = l.Multi(append(ops, &zk.CreateRequest{Path: b.offsetNode(raised), Acl: acl})...)
	return raised, l.classify(err)
}

// epoch is the part of a zxid that counts elections.
func epoch(zxid int64) int64 { return zxid >> 32 }

// offsetACL opens the offset to whoever may use the root, since all of them need it.
func (b *backend) offsetACL(l *connection) ([]zk.ACL, error) {
	acl, _, err := l.GetACL(cmp.Or(b.root, "/"))
	// The server shows the hash of a password only to a node's administrators.
	hidden := func(entry zk.ACL) bool { return entry.Scheme == "digest" && strings.HasSuffix(entry.ID, ":x") }
	return append(slices.DeleteFunc(acl, hidden), b.acl...), l.classify(err)
}
