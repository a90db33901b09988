package redlock

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/internal/redis/redislocks"
	"github.com/holdfast-lock/holdfast/store"
)

func (q *quorum) Inspect(ctx context.Context, name string) (store.Entry, error) {
	holders, silent, err := q.readNodes(ctx, func(server *redislocks.Server) redislocks.Pager {
		return func(ctx context.Context) ([]store.Entry, bool, error) {
			entry, err := server.Inspect(ctx, name)
			return []store.Entry{entry}, false, err
		}
	})
	if err != nil {
		return store.Entry{}, err
	}
	return q.merge(name, holders[name], silent), nil
}

// List reads all the nodes before it yields, since only together they show what is held.
func (q *quorum) List(ctx context.Context, prefix string) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		holders, silent, err := q.readNodes(ctx, func(server *redislocks.Server) redislocks.Pager { return server.Pages(prefix) })
		if err != nil {
			yield(store.Entry{}, err)
			return
		}
		for _, name := range slices.Sorted(maps.Keys(holders)) {
			if entry := q.merge(name, holders[name], silent); len(entry.Holders) > 0 && !yield(entry, nil) {
				return
			}
		}
	}
}

// readNodes reads from a majority, and from as many more nodes as answer soon after.
// It returns each name's holders on all of those, and how many nodes are missing.
func (q *quorum) readNodes(
	ctx context.Context, open func(*redislocks.Server) redislocks.Pager,
) (holders map[string][]store.Party, silent int, err error) {
	if err := q.usable(); err != nil {
		return nil, 0, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		node    int
		entries []store.Entry
		err     error
	}
	results, errs, started := make(chan result, len(q.nodes)), make([]error, len(q.nodes)), time.Now()
	var pending, responsive nodeSet
	for i, n := range q.nodes {
		errs[i] = errSilent
		health := n.health()
		if health.busy() && started.Sub(health.oldest) >= q.timeout {
			continue
		}
		if pending |= n.bit; health.responsive(q.stragglerWait()) {
			responsive |= n.bit
		}
		go func() {
			entries, err := q.readPages(ctx, open(n.server))
			results <- result{i, entries, err}
		}()
	}

	holders, silent = map[string][]store.Party{}, len(q.nodes)
	var impatient <-chan time.Time
	for pending != 0 && (impatient == nil || pending&responsive != 0) {
		select {
		case r := <-results:
			pending &^= 1 << r.node
			if errs[r.node] = r.err; r.err != nil {
				continue
			}
			for _, entry := range r.entries {
				holders[entry.Name] = append(holders[entry.Name], entry.Holders...)
			}
			if silent--; len(q.nodes)-silent == q.majority {
				impatient = time.After(q.stragglerWait() + time.Since(started))
			}
		case <-impatient:
			pending = 0
		}
	}
	if impatient == nil {
		return nil, 0, cmp.Or(ctx.Err(), nodeErrors(errs, ""))
	}
	return holders, silent, nil
}

// readPages gives a node the timeout for each page, so that a long listing does not count as silence.
func (q *quorum) readPages(ctx context.Context, next redislocks.Pager) (all []store.Entry, _ error) {
	for {
		bounded, cancel := context.WithTimeout(ctx, q.timeout)
		entries, more, err := next(bounded)
		if err != nil && bounded.Err() != nil {
			err = errSilent
		}
		cancel()
		if all = append(all, entries...); err != nil || !more {
			return all, err
		}
	}
}

// merge keeps the holders that are on a majority, or may be with the silent nodes.
func (q *quorum) merge(name string, seen []store.Party, silent int) store.Entry {
	copies := map[store.Party][]store.Party{}
	for _, party := range seen {
		identity := party
		identity.Left, identity.Ending = 0, false
		copies[identity] = append(copies[identity], party)
	}
	entry, needed := store.Entry{Name: name}, max(q.majority-silent, 1)
	mostSeenFirst := func(a, b []store.Party) int { return cmp.Or(len(b)-len(a), cmp.Compare(b[0].Fence, a[0].Fence)) }
	for _, parties := range slices.SortedFunc(maps.Values(copies), mostSeenFirst) {
		// A node that voted after the decision has the same holder under another fence.
		same := func(p store.Party) bool { return p.Limit == 1 && parties[0].Limit == 1 && p.Owner == parties[0].Owner }
		if len(parties) < needed || slices.ContainsFunc(entry.Holders, same) {
			continue
		}
		// A grant lasts as long as it does on a majority.
		slices.SortFunc(parties, func(a, b store.Party) int { return cmp.Compare(b.Left, a.Left) })
		holder := parties[min(len(parties), q.majority)-1]
		holder.Ending = len(slices.DeleteFunc(parties, func(p store.Party) bool { return p.Ending })) < needed
		entry.Holders = append(entry.Holders, holder)
	}
	slices.SortFunc(entry.Holders, func(a, b store.Party) int { return cmp.Compare(a.Fence, b.Fence) })
	return entry
}
