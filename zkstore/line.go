package zkstore

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast-lock/holdfast/internal/interrupt"
	"github.com/holdfast-lock/holdfast/internal/recipe"
	"github.com/holdfast-lock/holdfast/store"
)

// children lists a node, which need not exist. With fresh set, the answer has
// every write that was committed before the call.
func (s *session) children(ctx context.Context, dir string, fresh bool) (l *link, names []string, err error) {
	if l, err = s.link(ctx); err != nil {
		return nil, nil, err
	}
	if fresh {
		if _, err := l.Sync(dir); err != nil {
			return nil, nil, l.sort(err)
		}
	}
	if names, _, err = l.Children(dir); errors.Is(err, zk.ErrNoNode) {
		s.existing.set(dir, false)
		return l, nil, nil
	}
	return l, names, l.sort(err)
}

// line returns the claims in dir, in order. A claim and its keepers are one.
func (s *session) line(ctx context.Context, dir string, fresh bool) ([]recipe.Node, error) {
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
			if node.Left, err = s.timeLeft(ctx, l, node.Key, c.keep); err != nil {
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

// describe is line with what the nodes' data says.
func (s *session) describe(ctx context.Context, dir string, fresh bool) ([]recipe.Node, error) {
	nodes, err := s.line(ctx, dir, fresh)
	if err != nil {
		return nil, err
	}
	l, err := s.link(ctx)
	if err != nil {
		return nil, err
	}
	described := nodes[:0]
	for _, node := range nodes {
		data, stat, err := l.Get(node.Key)
		switch {
		case errors.Is(err, zk.ErrNoNode):
			continue
		case errors.Is(err, zk.ErrNoAuth): // it has its place all the same
		case err != nil:
			return nil, l.sort(err)
		default:
			record := recipe.ParseRecord(data)
			node.Owner, node.Ending = record.Party().Owner, node.Ending || record.Ending
			node.Since, node.Fence = time.UnixMilli(stat.Ctime), cmp.Or(record.Fence, recipe.Fence(stat.Czxid))
		}
		described = append(described, node)
	}
	return described, nil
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
	s.tidy(ctx, dir)
	return nil
}

func (s *session) remove(ctx context.Context, node string) error {
	if err := s.writes.Submit(ctx, &write{ops: []any{&zk.DeleteRequest{Path: node, Version: -1}}}); !errors.Is(err, zk.ErrNoNode) {
		return err
	}
	return nil
}

// tidy removes a directory that holdfast made, if it is empty. It is a
// container, so if this fails the server removes it in a while.
func (s *session) tidy(ctx context.Context, dir string) {
	l, err := s.link(ctx)
	if err != nil {
		return
	}
	data, stat, err := l.Get(dir)
	if err == nil && stat.NumChildren == 0 && string(data) == directoryMark && s.remove(ctx, dir) == nil || errors.Is(err, zk.ErrNoNode) {
		s.existing.set(dir, false)
	}
}

// withSession runs f on a session that none of the caller's claims depends on.
func withSession[T any](ctx context.Context, b *backend, ttl time.Duration, f func(*session) (T, error)) (T, error) {
	return interrupt.Call(ctx, func() (result T, err error) {
		s, done, err := b.sessions.Get(ctx, ttl)
		if err != nil {
			return result, err
		}
		defer done()
		if result, err = f(s); errors.Is(err, errSessionEnded) {
			err = store.Unavailable(errors.New("zookeeper: the session ended"))
		}
		return result, err
	})
}

func (b *backend) Line(ctx context.Context, name string) ([]recipe.Node, error) {
	return withSession(ctx, b, recipe.AnyTTL, func(s *session) ([]recipe.Node, error) { return s.describe(ctx, b.directory(name), true) })
}

func (b *backend) Lines(ctx context.Context, prefix string) iter.Seq2[recipe.Line, error] {
	return func(yield func(recipe.Line, error) bool) {
		segments, err := withSession(ctx, b, recipe.AnyTTL, func(s *session) ([]string, error) {
			_, segments, err := s.children(ctx, cmp.Or(b.root, "/"), true)
			return segments, err
		})
		if err != nil {
			yield(recipe.Line{}, err)
			return
		}
		var lines []recipe.Line
		for _, segment := range segments {
			if name, ok := recipe.Unescape(segment, b.escape); ok && strings.HasPrefix(name, prefix) {
				lines = append(lines, recipe.Line{Name: name})
			}
		}
		for page := range slices.Chunk(lines, linesAtOnce) {
			if err := b.readLines(ctx, page); err != nil {
				yield(recipe.Line{}, err)
				return
			}
			for _, line := range page {
				if !yield(line, nil) {
					return
				}
			}
		}
	}
}

// linesAtOnce is how many names a listing reads side by side, on one connection.
const linesAtOnce = 64

func (b *backend) readLines(ctx context.Context, lines []recipe.Line) error {
	var reads errgroup.Group
	for i, line := range lines {
		reads.Go(func() (err error) {
			lines[i].Nodes, err = withSession(ctx, b, recipe.AnyTTL, func(s *session) ([]recipe.Node, error) {
				return s.describe(ctx, b.directory(line.Name), false)
			})
			return err
		})
	}
	return reads.Wait()
}

func (b *backend) Break(ctx context.Context, name string, node recipe.Node, now bool) error {
	_, err := withSession(ctx, b, recipe.AnyTTL, func(s *session) (any, error) {
		c, _ := parseChild(path.Base(node.Key))
		switch {
		case now && node.Foreign:
			return nil, s.remove(ctx, node.Key)
		case now:
			return nil, s.purge(ctx, b.directory(name), c.id)
		case node.Ending:
			return nil, nil
		}
		record := recipe.NewRecord(&store.Claim{ID: c.id, Terms: store.Terms{Limit: c.limit, Owner: node.Owner}})
		record.Ending = true
		return nil, s.writes.Submit(ctx, &write{ops: []any{&zk.SetDataRequest{Path: node.Key, Data: record.Bytes(), Version: -1}}})
	})
	if errors.Is(err, zk.ErrNoNode) {
		return nil
	}
	return err
}
