package zkstore

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"math"
	"path"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/holdfast-lock/holdfast/internal/consensus/recipe"
	"github.com/holdfast-lock/holdfast/store"
)

// lastSequence is short of where the server's counter overflows and order is
// lost. The counter starts again when the line drains and its directory goes.
const lastSequence = math.MaxInt32 - 1<<20

var errSequence = store.Unavailable(errors.New("zookeeper: the lock's directory has run out of sequence numbers, and must be empty and removed first"))

// ownNode implements [recipe.OwnNode].
type ownNode struct {
	*session
	done  func()
	claim *store.Claim
	dir   string

	path   string // once the node is known to exist
	fence  int64
	joined recipe.Record // as Join wrote it
	// createdDirectory means that the node was created together with its directory.
	createdDirectory bool
	// mayHaveOthers means that the claim may have nodes besides path.
	mayHaveOthers bool
	// keptUntil is when the claim's TTL nodes end, at the earliest.
	keptUntil time.Time
}

func (b *backend) NewNode(ctx context.Context, c *store.Claim) (recipe.OwnNode, error) {
	if b.invalid != nil {
		return nil, b.invalid
	}
	// Each node has an ID of its own, so that a late request about a claim's
	// earlier node cannot touch this one.
	var id [store.IDLength / 2]byte
	_, _ = rand.Read(id[:])
	claim := *c
	claim.ID = hex.EncodeToString(id[:])
	dir := b.directory(c.Name)
	const lengthPrefix = 4
	s, done, err := b.sessions.Get(ctx, c.TTL, lengthPrefix+len(dir)+len("/")+len(b.layout.namePrefix(&claim, 0))+sequenceDigits)
	if err != nil {
		return nil, err
	}
	return &ownNode{session: s, done: done, claim: &claim, dir: dir, joined: recipe.NewRecord(&claim)}, nil
}

func (t *ownNode) Key() string { return t.path }

func (t *ownNode) Fence() int64 { return t.fence }

func (t *ownNode) Join(ctx context.Context, ifEmpty bool) ([]recipe.Node, error) {
	namePrefix := t.dir + "/" + t.layout.namePrefix(t.claim, 0)
	for {
		if !t.existing.has(t.dir) {
			err := t.createWithDirectory(ctx, namePrefix+"0000000000")
			if !errors.Is(err, zk.ErrNodeExists) {
				return []recipe.Node{{Key: t.path, Party: store.Party{Limit: t.claim.Limit}}}, err
			}
			t.existing.set(t.dir, true)
		}
		if ifEmpty {
			return t.line(ctx, t.dir, true, t.timeLeft)
		}
		w := new(write)
		err := t.create(ctx, w, namePrefix, zk.FlagEphemeralSequential)
		if errors.Is(err, zk.ErrNoNode) {
			t.existing.set(t.dir, false)
			continue
		} else if err != nil {
			return nil, err
		}
		t.path = w.path
		if c, _ := parseChild(path.Base(w.path)); len(w.path) != len(namePrefix)+sequenceDigits || c.sequence > lastSequence {
			_ = t.Leave(ctx, 0) // at once, so that the line can drain
			return nil, errSequence
		}
		return t.Line(ctx)
	}
}

// createWithDirectory makes the node the first of its line, which then needs no listing.
func (t *ownNode) createWithDirectory(ctx context.Context, node string) error {
	directory := &zk.CreateRequest{Path: t.dir, Data: []byte(directoryMark), Acl: t.acl, Flags: zk.FlagContainer}
	if t.layout == Kazoo {
		directory.Data, directory.Flags = nil, zk.FlagPersistent
	}
	err := t.create(ctx, &write{container: t.layout != Kazoo, ops: []any{directory}}, node, zk.FlagEphemeral)
	if err == nil {
		t.path, t.createdDirectory = node, t.layout != Kazoo
	}
	return err
}

// create adds the claim's node to w, and commits that.
func (t *ownNode) create(ctx context.Context, w *write, path string, flags int32) error {
	node := &zk.CreateRequest{Path: path, Acl: t.acl, Flags: flags}
	w.Joins, w.ops = t.claim.Name, append(w.ops, node)
	w.join = func(offset recipe.Offset) {
		t.joined.Offset = offset
		node.Data = t.joined.Bytes()
	}
	err := t.writes.Submit(ctx, w)
	if t.mayHaveOthers = errors.Is(err, store.ErrUnavailable); err == nil {
		t.fence = t.joined.Offset.Fence(w.txnStat.Mzxid)
	}
	return err
}

// Line needs no Sync: a server that lags shows only more nodes ahead.
func (t *ownNode) Line(ctx context.Context) ([]recipe.Node, error) {
	return t.line(ctx, t.dir, false, t.timeLeft)
}

func (t *ownNode) KeepWaiting(context.Context) (time.Duration, error) { return t.TTL(), nil }

func (t *ownNode) Extend(ctx context.Context, since time.Time, _, keep time.Duration) (time.Duration, error) {
	if err := t.keep(ctx, keep); err != nil {
		return 0, err
	}
	return t.TTL(), t.prove(ctx, since)
}

// Read writes first, so that a server that lags cannot hide a break.
func (t *ownNode) Read(ctx context.Context) (recipe.Record, error) {
	if err := t.writes.Submit(ctx, &write{wantsStat: true}); err != nil {
		return recipe.Record{}, err
	}
	return t.record(ctx)
}

func (t *ownNode) record(ctx context.Context) (recipe.Record, error) {
	l, err := t.connection(ctx)
	if err != nil {
		return recipe.Record{}, err
	}
	data, _, err := l.Get(t.path)
	return recipe.ParseRecord(data), lostIfGone(l.classify(err))
}

func lostIfGone(err error) error {
	if errors.Is(err, zk.ErrNoNode) {
		return recipe.ErrGone
	}
	return err
}

func (t *ownNode) Watch(ctx context.Context, key string, fire func()) (func(), error) {
	l, err := t.connection(ctx)
	if err != nil {
		return nil, err
	}
	if key == recipe.AnyNode {
		return l.watch(t.dir, true, fire)
	}
	return l.watch(key, false, fire)
}

// Touch changes only a node that is as it was created, so it cannot undo a break.
func (t *ownNode) Touch(ctx context.Context) error {
	return t.writes.Submit(ctx, &write{ops: []any{&zk.SetDataRequest{Path: t.path, Data: t.joined.Bytes()}}})
}

func (t *ownNode) Leave(ctx context.Context, keep time.Duration) error {
	if t.path == "" {
		if keep = 0; !t.mayHaveOthers {
			return nil
		}
	}
	err := t.leave(ctx, keep)
	if errors.Is(err, errSessionEnded) {
		return t.leaveAfterSession(ctx, keep)
	}
	return err
}

func (t *ownNode) leave(ctx context.Context, keep time.Duration) error {
	if keep == 0 && t.mayHaveOthers {
		return t.purge(ctx, t.dir, t.claim.ID)
	}
	if err := t.keep(ctx, keep); err != nil {
		return err
	}
	remove := &zk.DeleteRequest{Path: t.path, Version: -1}
	if t.createdDirectory && keep == 0 {
		err := t.writes.Submit(ctx, &write{ops: []any{remove, &zk.DeleteRequest{Path: t.dir, Version: -1}}})
		if !errors.Is(err, zk.ErrNotEmpty) && !errors.Is(err, zk.ErrNoNode) {
			return err
		}
	}
	err := lostIfGone(t.writes.Submit(ctx, &write{ops: []any{remove}}))
	if err == nil || errors.Is(err, recipe.ErrGone) {
		t.removeIfEmpty(ctx, t.dir)
	}
	return err
}

// leaveAfterSession clears up through another session. The server may not have
// ended the old one yet, and TTL nodes outlive it.
func (t *ownNode) leaveAfterSession(ctx context.Context, keep time.Duration) error {
	if keep > 0 {
		return errSessionEnded
	}
	_, err := withSession(ctx, t.backend, t.claim.TTL, func(s *session) (any, error) { return nil, s.purge(ctx, t.dir, t.claim.ID) })
	if err == nil {
		return errSessionEnded
	}
	return err
}

func (t *ownNode) Done(left bool) {
	if !left {
		t.retired.Store(true)
	}
	t.done()
}
