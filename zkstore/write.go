package zkstore

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/holdfast-lock/holdfast/internal/consensus/recipe"
)

// batchSize keeps a transaction of the longest names below the server's megabyte.
const batchSize = 64

// write is one caller's operations in a shared transaction.
type write struct {
	recipe.Write
	ops []any
	// container means that ops create one.
	container bool
	// wantsStat asks for the transaction's zxid and time. A join always gets them.
	wantsStat bool
	// join completes the ops of a write that joins a line, once the offset is known.
	join func(recipe.Offset)

	txnStat *zk.Stat
	path    string // of the node that the first operation created, unless container is set
}

func fail(writes []*write, err error) {
	for _, w := range writes {
		w.Err = err
	}
}

// statOps change a node that exists only within their transaction. Of all
// operations, only a change reports the zxid and the time.
func (b *backend) statOps() []any {
	node := b.root + "/%stamp"
	return []any{
		&zk.CreateRequest{Path: node, Acl: zk.WorldACL(zk.PermAll)},
		&zk.SetDataRequest{Path: node, Version: -1},
		&zk.DeleteRequest{Path: node, Version: -1},
	}
}

// txnStat commits an empty transaction, and returns its zxid and time. It creates the root if need be.
func (b *backend) txnStat(l *connection) (*zk.Stat, error) {
	results, err := l.Multi(b.statOps()...)
	if errors.Is(err, zk.ErrNoNode) {
		if err := b.createPath(l, b.root); err != nil {
			return nil, err
		}
		results, err = l.Multi(b.statOps()...)
	}
	if err != nil {
		return nil, l.classify(err)
	}
	return results[1].Stat, nil
}

func (s *session) commit(ctx context.Context, writes []*write) (retryAlone []*write) {
	l, err := s.connection(ctx)
	if err != nil {
		fail(writes, err)
		return nil
	}
	// The driver cannot decode the result of creating a container, and stops there
	// with ErrAPIError. So those go last, and the Stat shows that all succeeded.
	slices.SortStableFunc(writes, func(a, b *write) int { return btoi(a.container) - btoi(b.container) })
	joins := slices.ContainsFunc(writes, func(w *write) bool { return w.join != nil })
	var offset *recipe.Offset
	for {
		var statOps []any
		if joins {
			if offset, err = s.offsetOn(l, offset); err != nil {
				fail(writes, err)
				// The others may need no offset, and a release should not fail for want of one.
				return slices.DeleteFunc(slices.Clone(writes), func(w *write) bool { return w.join != nil })
			}
			for _, w := range writes {
				if w.join != nil {
					w.join(*offset)
				}
			}
			statOps = []any{&zk.SetDataRequest{Path: s.offsetNode(*offset), Version: -1}}
		} else if slices.ContainsFunc(writes, func(w *write) bool { return w.wantsStat }) {
			statOps = s.statOps()
		}
		retryAlone, statNodeGone := s.send(l, statOps, writes)
		if !statNodeGone {
			return retryAlone
		}
		if !joins { // the root has been deleted
			if err := s.createPath(l, s.root); err != nil {
				fail(writes, err)
				return nil
			}
		}
	}
}

// send makes one transaction of statOps and the writes, and sets their outcomes.
// statNodeGone means that it failed because a node that statOps need is not there.
func (s *session) send(l *connection, statOps []any, writes []*write) (retryAlone []*write, statNodeGone bool) {
	ops, next := statOps, len(statOps)
	for _, w := range writes {
		ops = append(ops, w.ops...)
	}
	s.hooks.Batch(len(writes))
	sent, reached := time.Now(), s.lastZxid()
	results, err := l.Multi(ops...)
	var txnStat *zk.Stat
	for _, result := range results[:min(next, len(results))] {
		txnStat = cmp.Or(txnStat, result.Stat)
	}
	if txnStat != nil && errors.Is(err, zk.ErrAPIError) {
		err = nil
	}
	if err = l.classify(err); err == nil {
		s.committed(l.proof.committed(sent), txnStat)
		if txnStat != nil && txnStat.Mzxid < reached {
			// A restored backup may have brought back nodes that were deleted, and only
			// the end of their session removes them.
			s.retired.Store(true)
		}
		for _, w := range writes {
			if w.txnStat, w.Err = txnStat, nil; w.Joins != "" && !w.container {
				w.path = results[next].String
			}
			next += len(w.ops)
		}
		return nil, false
	}

	fail(writes, err)
	failedOp := slices.IndexFunc(results, func(r zk.MultiResponse) bool { return r.Error != nil })
	if failedOp == 0 && next > 0 && errors.Is(err, zk.ErrNoNode) {
		return nil, true
	}
	if failedOp < 0 || len(writes) == 1 || !l.alive() {
		return nil, false
	}
	for _, w := range writes {
		if failedOp < next || failedOp >= next+len(w.ops) {
			retryAlone = append(retryAlone, w)
		}
		next += len(w.ops)
	}
	return retryAlone, false
}

func (s *session) lastZxid() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.zxid
}

func btoi(b bool) int {
	if b {
		return 1
	}
	return 0
}

func (s *session) committed(validUntil time.Time, txnStat *zk.Stat) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if validUntil.After(s.validUntil) {
		s.validUntil = validUntil
	}
	if txnStat != nil {
		s.clock, s.zxid = serverClock{txnStat.Mtime, time.Now()}, txnStat.Mzxid
	}
}

// createPath starts from the end, since the ancestors may be closed to the user.
func (b *backend) createPath(l *connection, node string) error {
	_, err := l.Create(node, nil, zk.FlagPersistent, b.acl)
	if errors.Is(err, zk.ErrNoNode) {
		if err := b.createPath(l, path.Dir(node)); err != nil {
			return err
		}
		_, err = l.Create(node, nil, zk.FlagPersistent, b.acl)
	}
	if errors.Is(err, zk.ErrNodeExists) {
		return nil
	}
	return l.classify(err)
}
