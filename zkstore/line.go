package zkstore

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/go-zookeeper/zk"

	"github.com/holdfast-lock/holdfast/internal/consensus/recipe"
	"github.com/holdfast-lock/holdfast/store"
)

// children lists a node, which need not exist. With fresh set, the answer has
// every write that was committed before the call.
func (s *session) children(ctx context.Context, dir string, fresh bool) (l *connection, names []string, err error) {
	if l, err = s.connection(ctx); err != nil {
		return nil, nil, err
	}
	if fresh {
		if _, err := l.Sync(dir); err != nil {
			return nil, nil, l.classify(err)
		}
	}
	if names, _, err = l.Children(dir); errors.Is(err, zk.ErrNoNode) {
		s.existing.set(dir, false)
		return l, nil, nil
	}
	return l, names, l.classify(err)
}

// line returns the claims in dir, in order. A claim and its TTL nodes are one.
func (s *session) line(ctx context.Context, dir string, fresh bool, timeLeft ttlNodeTimer) ([]recipe.Node, error) {
	l, names, err := s.children(ctx, dir, fresh)
	if err != nil {
		return nil, err
	}
	children := make([]child, 0, len(names))
	for _, name := range names {
		if c, ok := parseChild(name); ok {
			children = append(children, c)
		}
	}
	// Curator's writer can also read, under the same number.
	slices.SortFunc(children, func(a, b child) int {
		return cmp.Or(cmp.Compare(a.sequence, b.sequence), cmp.Compare(a.limit, b.limit), cmp.Compare(a.id, b.id), cmp.Compare(a.keep, b.keep))
	})
	nodes := make([]recipe.Node, 0, len(children))
	var last child
	for _, c := range children {
		node := recipe.Node{Key: dir + "/" + c.name, Party: store.Party{Limit: c.limit, Ending: c.keep > 0, Foreign: c.id == ""}}
		if c.keep > 0 {
			if node.Left, err = timeLeft(ctx, l, node.Key, c.keep); err != nil {
				return nil, err
			} else if node.Left <= 0 {
				continue
			}
			if c.id == last.id && c.sequence == last.sequence {
				nodes[len(nodes)-1].Left = max(nodes[len(nodes)-1].Left, node.Left)
				continue
			}
		}
		nodes, last = append(nodes, node), c
	}
	return nodes, nil
}

// purge removes every node of a claim.
func (s *session) purge(ctx context.Context, dir, id string) error {
	_, names, err := s.children(ctx, dir, true)
	if err != nil {
		return err
	}
	for _, name := range names {
		if c, _ := parseChild(name); c.id == id {
			if err := s.remove(ctx, dir+"/"+name); err != nil {
				return err
			}
		}
	}
	s.removeIfEmpty(ctx, dir)
	return nil
}

func (s *session) remove(ctx context.Context, node string) error {
	if err := s.writes.Submit(ctx, &write{ops: []any{&zk.DeleteRequest{Path: node, Version: -1}}}); !errors.Is(err, zk.ErrNoNode) {
		return err
	}
	return nil
}

// removeIfEmpty removes a directory that holdfast made, if it is empty. It is a
// container, so if this fails the server removes it in a while.
func (s *session) removeIfEmpty(ctx context.Context, dir string) {
	l, err := s.connection(ctx)
	if err != nil {
		return
	}
	data, stat, err := l.Get(dir)
	if err == nil && stat.NumChildren == 0 && string(data) == directoryMark && s.remove(ctx, dir) == nil || errors.Is(err, zk.ErrNoNode) {
		s.existing.set(dir, false)
	}
}
