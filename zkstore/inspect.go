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

	"github.com/holdfast-lock/holdfast/internal/consensus/recipe"
	"github.com/holdfast-lock/holdfast/store"
)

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
		record.Fence, record.Ending = node.Fence, true
		return nil, s.writes.Submit(ctx, &write{ops: []any{&zk.SetDataRequest{Path: node.Key, Data: record.Bytes(), Version: -1}}})
	})
	if errors.Is(err, zk.ErrNoNode) {
		return nil
	}
	return err
}

// describe is line with what the nodes' data says.
func (s *session) describe(ctx context.Context, dir string, fresh bool) ([]recipe.Node, error) {
	nodes, err := s.line(ctx, dir, fresh, s.timeLeftToShow)
	if err != nil {
		return nil, err
	}
	l, err := s.connection(ctx)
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
			return nil, l.classify(err)
		default:
			record := recipe.ParseRecord(data)
			node.Owner, node.Ending = record.Party().Owner, node.Ending || record.Ending
			node.Since, node.Fence = time.UnixMilli(stat.Ctime), cmp.Or(record.Fence, record.Offset.Fence(stat.Czxid))
		}
		described = append(described, node)
	}
	return described, nil
}
