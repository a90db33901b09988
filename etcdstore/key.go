package etcdstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/holdfast-lock/holdfast/internal/consensus/recipe"
	"github.com/holdfast-lock/holdfast/store"
)

// shortKeep is the Keep below which whole seconds are too coarse. The process then
// ends the lease on time, if it is still there.
const shortKeep = time.Minute

// ownKey implements [recipe.OwnNode].
type ownKey struct {
	*backend
	claim *store.Claim
	dir   string
	key   string
	// origin is the lease that the key is named after and created on.
	origin     *lease
	doneOrigin func()

	joined  recipe.Record // as Join wrote it
	changed bool
	created int64 // the key's revision, once it is known to exist
	// createInFlight means that a Join went unanswered, and may arrive at any time.
	createInFlight bool
	// mayExist means that a Join was refused, but may have created the key.
	mayExist bool
	// lease holds the key, unless it is nil: then a move went unanswered.
	lease *lease
	// dedicated means that the lease is the key's own, made to cover a Keep.
	dedicated bool
	// promisedUntil is the end of the longest time that Extend has proved.
	promisedUntil time.Time
}

func (b *backend) NewNode(ctx context.Context, c *store.Claim) (recipe.OwnNode, error) {
	l, done, err := b.leases.Get(ctx, c.TTL, 0)
	if err != nil {
		return nil, err
	}
	t := &ownKey{backend: b, claim: c, dir: b.directory(c.Name), origin: l, doneOrigin: done, lease: l}
	if c.Keep > 0 {
		t.key = l.keyPrefix(t.dir) + c.ID // it will outlast the release
	} else {
		t.key = l.reserve(t.dir)
	}
	return t, nil
}

func (t *ownKey) Key() string {
	if t.created == 0 {
		return ""
	}
	return t.key
}

func (t *ownKey) Fence() int64 { return t.joined.Offset.Fence(t.created) }

func (t *ownKey) Join(ctx context.Context, ifEmpty bool) ([]recipe.Node, error) {
	t.joined = recipe.NewRecord(t.claim)
	t.joined.Since, t.joined.Keep = time.Now().UnixMilli(), t.claim.Keep.Milliseconds()
	w := &write{Write: recipe.Write{Joins: t.claim.Name}, lease: t.origin, join: func(offset recipe.Offset) []clientv3.Op {
		t.joined.Offset = offset
		put := clientv3.OpPut(t.key, string(t.joined.Bytes()), clientv3.WithLease(t.origin.id))
		if ifEmpty {
			put = clientv3.OpTxn([]clientv3.Cmp{absent(t.dir).WithPrefix()}, []clientv3.Op{put}, nil)
		}
		return []clientv3.Op{put, clientv3.OpGet(t.dir, clientv3.WithPrefix())}
	}}
	if err := t.writes.Submit(ctx, w); err != nil {
		t.mayExist = w.overQuota
		if t.createInFlight = unanswered(w.Err); t.createInFlight {
			t.origin.retired.Store(true)
		}
		return nil, t.origin.failed(err)
	}
	keys := w.replies[1].GetResponseRange().Kvs
	if i := slices.IndexFunc(keys, func(kv *mvccpb.KeyValue) bool { return string(kv.Key) == t.key }); i >= 0 {
		t.created = keys[i].CreateRevision
		if len(keys) == 1 {
			return []recipe.Node{{Key: t.key, Party: store.Party{Limit: t.claim.Limit}}}, nil
		}
	}
	return t.nodes(ctx, keys, nil), nil
}

func (t *ownKey) Line(ctx context.Context) ([]recipe.Node, error) {
	reply, err := t.get(ctx, t.origin.timeout(), t.dir, clientv3.WithPrefix())
	if err != nil {
		return nil, err
	}
	return t.nodes(ctx, reply.Kvs, nil), nil
}

func (t *ownKey) Read(ctx context.Context) (recipe.Record, error) {
	_, record, err := t.read(ctx, t.origin.timeout(), t.key, t.created)
	return record, err
}

func (t *ownKey) KeepWaiting(ctx context.Context) (time.Duration, error) {
	return t.Extend(ctx, time.Now(), t.claim.TTL, 0)
}

func (t *ownKey) Extend(ctx context.Context, since time.Time, ttl, keep time.Duration) (time.Duration, error) {
	now := time.Now()
	var err error
	switch {
	case t.dedicated && t.lease.lastsTo(now.Add(max(ttl, keep))):
	case keep > ttl:
		// The extra second covers the later Renews of this Keep.
		err = t.moveToDedicatedLease(ctx, max(keep+time.Second, t.promisedUntil.Sub(now)), false)
	case t.dedicated || t.lease == nil || t.lease.Retired() || t.lease.TTL() < ttl:
		ttl, err = t.moveToSharedLease(ctx, now, max(ttl, t.promisedUntil.Sub(now)))
	default:
		from := since
		if keep > 0 {
			from = now
		}
		ttl, err = t.lease.TTL(), t.lease.prolong(ctx, from)
	}
	if end := since.Add(ttl); err == nil && end.After(t.promisedUntil) {
		t.promisedUntil = end
	}
	return ttl, err
}

// moveToSharedLease moves the key to a shared lease that lasts for ttl from now.
func (t *ownKey) moveToSharedLease(ctx context.Context, now time.Time, ttl time.Duration) (time.Duration, error) {
	l, done, err := t.leases.Get(ctx, ttl, 0)
	if err != nil {
		return 0, err
	}
	defer done()
	if err := l.prolong(ctx, now); err != nil {
		return 0, retryIfLost(err)
	}
	return l.TTL(), t.move(ctx, l, false, false)
}

// moveToDedicatedLease moves the key to a lease of its own, which nothing prolongs.
func (t *ownKey) moveToDedicatedLease(ctx context.Context, d time.Duration, ending bool) error {
	l, err := t.grantLease(ctx, d)
	if err != nil {
		return err
	}
	return t.move(ctx, l, true, ending)
}

// move binds the key to another lease, and keeps its place in the line. That
// lease must outlast every promise made, since the reply may be lost.
func (t *ownKey) move(ctx context.Context, to *lease, dedicated, ending bool) error {
	from, wasDedicated := t.lease, t.dedicated
	t.lease, t.dedicated = nil, false
	err := t.change(ctx, clientv3.WithLease(to.id), func(r *recipe.Record) {
		r.Kept, r.Ending = dedicated, r.Ending || ending
	})
	if errors.Is(err, recipe.ErrGone) {
		return err
	} else if err != nil {
		return retryIfLost(to.failed(err))
	}
	t.lease, t.dedicated = to, dedicated
	if wasDedicated {
		t.revoke(ctx, from)
	}
	return nil
}

// change rewrites the key. The first change needs no read, so it can share a transaction.
func (t *ownKey) change(ctx context.Context, lease clientv3.OpOption, change func(*recipe.Record)) error {
	if !t.changed {
		t.changed = true
		record := t.joined
		change(&record)
		put := clientv3.OpTxn([]clientv3.Cmp{unchanged(t.key, t.created)}, []clientv3.Op{clientv3.OpPut(t.key, string(record.Bytes()), lease)}, nil)
		w := &write{lease: t.origin, ops: []clientv3.Op{put}}
		if err := t.writes.Submit(ctx, w); err != nil || w.replies[0].GetResponseTxn().Succeeded {
			return err
		}
	}
	return t.rewrite(ctx, t.origin.timeout(), t.key, t.created, lease, change)
}

// retryIfLost is for the loss of a lease that does not hold the key.
func retryIfLost(err error) error {
	if errors.Is(err, store.ErrLost) {
		return store.Unavailable(errors.New("etcd: a new lease ended at once"))
	}
	return err
}

// revoke ends a lease of the key's own. If that fails, it lapses.
func (t *ownKey) revoke(ctx context.Context, l *lease) {
	_, _ = request(ctx, t.backend, time.Second, func(ctx context.Context, via *connection) (*clientv3.LeaseRevokeResponse, error) {
		return via.leases.Revoke(ctx, l.id)
	})
}

func (t *ownKey) Touch(ctx context.Context) error {
	return t.rewrite(ctx, t.origin.timeout(), t.key, t.created, clientv3.WithIgnoreLease(), func(*recipe.Record) {})
}

func (t *ownKey) Leave(ctx context.Context, keep time.Duration) error {
	switch {
	case t.createInFlight:
		return t.cancelCreate(ctx)
	case t.created == 0 && !t.mayExist:
		return nil
	case keep > 0:
		if t.claim.Keep == 0 {
			t.origin.retired.Store(true) // the key stays, and must not be used again
		}
		end := time.Now().Add(keep)
		err := t.moveToDedicatedLease(ctx, keep, true)
		if err == nil && keep < shortKeep {
			time.AfterFunc(time.Until(end), func() { t.revoke(t.ctx, t.lease) })
		}
		return err
	}
	w := &write{lease: t.origin, ops: []clientv3.Op{clientv3.OpDelete(t.key)}}
	if err := t.writes.Submit(ctx, w); err != nil {
		if w.Err != nil {
			t.origin.retired.Store(true) // the delete may arrive after the key's next use
		}
		return err
	}
	if t.dedicated {
		t.revoke(ctx, t.lease)
	}
	if w.replies[0].GetResponseDeleteRange().Deleted == 0 && !w.overQuota {
		return recipe.ErrGone
	}
	return nil
}

// cancelCreate removes the key and makes the unanswered Join fail. The tombstone is on
// the lease that the Join names, so it lasts exactly as long as the Join could succeed.
func (t *ownKey) cancelCreate(ctx context.Context) error {
	_, err := t.txn(ctx, t.origin.timeout(), nil, clientv3.OpPut(t.origin.tombstone, "", clientv3.WithLease(t.origin.id)), clientv3.OpDelete(t.key))
	return t.origin.failed(err)
}

func (t *ownKey) Done(left bool) {
	for _, l := range []*lease{t.origin, t.lease} {
		if !left && l != nil {
			l.retired.Store(true)
		}
	}
	t.origin.free(t.key)
	t.doneOrigin()
}
