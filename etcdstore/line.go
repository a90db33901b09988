package etcdstore

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/holdfast-lock/holdfast/internal/recipe"
	"github.com/holdfast-lock/holdfast/store"
)

// page is how many keys List reads at a time.
const page = 1000

// timesLeft remembers what the server said about each lease.
type timesLeft map[int64]time.Duration

// nodes puts the keys of one name in line. It asks for the time left of every
// key if given somewhere to remember the answers, and otherwise of kept ones.
func (b *backend) nodes(ctx context.Context, keys []*mvccpb.KeyValue, known timesLeft) []recipe.Node {
	slices.SortStableFunc(keys, func(a, b *mvccpb.KeyValue) int { return cmp.Compare(a.CreateRevision, b.CreateRevision) })
	nodes := make([]recipe.Node, len(keys))
	for i, kv := range keys {
		record := recipe.ParseRecord(kv.Value)
		nodes[i] = recipe.Node{Key: string(kv.Key), Party: record.Party()}
		nodes[i].Fence = recipe.Fence(kv.CreateRevision)
		if known != nil {
			if _, asked := known[kv.Lease]; !asked && kv.Lease != 0 {
				known[kv.Lease] = b.timeLeft(ctx, kv.Lease)
			}
			nodes[i].Left = known[kv.Lease]
		} else if record.Kept {
			nodes[i].Left = b.timeLeft(ctx, kv.Lease)
		}
	}
	return nodes
}

// timeLeft is a hint, and zero if there is none. The server rounds it down.
func (b *backend) timeLeft(ctx context.Context, id int64) time.Duration {
	reply, err := request(ctx, b, time.Second, func(ctx context.Context) (*clientv3.LeaseTimeToLiveResponse, error) {
		return b.client.TimeToLive(ctx, clientv3.LeaseID(id))
	})
	if err != nil {
		return 0
	}
	return time.Duration(reply.TTL+1) * time.Second
}

func (b *backend) Line(ctx context.Context, name string) ([]recipe.Node, error) {
	reply, err := b.get(ctx, requestTimeout, b.directory(name), clientv3.WithPrefix())
	if err != nil {
		return nil, err
	}
	return b.nodes(ctx, reply.Kvs, timesLeft{}), nil
}

func (b *backend) Lines(ctx context.Context, prefix string) iter.Seq2[recipe.Line, error] {
	return func(yield func(recipe.Line, error) bool) {
		var name string
		var keys []*mvccpb.KeyValue // of name, which are next to each other
		known := timesLeft{}
		for kv, err := range b.scan(ctx, b.prefix+escape(prefix)) {
			if err != nil {
				yield(recipe.Line{}, err)
				return
			}
			next, ok := b.nameOf(string(kv.Key))
			if !ok {
				continue
			}
			if next != name {
				if !yield(recipe.Line{Name: name, Nodes: b.nodes(ctx, keys, known)}, nil) {
					return
				}
				name, keys = next, nil
			}
			keys = append(keys, kv)
		}
		yield(recipe.Line{Name: name, Nodes: b.nodes(ctx, keys, known)}, nil)
	}
}

func (b *backend) nameOf(key string) (string, bool) {
	segment, _, inDirectory := strings.Cut(strings.TrimPrefix(key, b.prefix), "/")
	name, ok := recipe.Unescape(segment, escape)
	return name, ok && inDirectory
}

func (b *backend) scan(ctx context.Context, prefix string) iter.Seq2[*mvccpb.KeyValue, error] {
	return func(yield func(*mvccpb.KeyValue, error) bool) {
		end := clientv3.WithRange(clientv3.GetPrefixRangeEnd(prefix))
		for from, more := cmp.Or(prefix, "\x00"), true; more; {
			reply, err := b.get(ctx, requestTimeout, from, end, clientv3.WithLimit(page))
			if err != nil {
				yield(nil, err)
				return
			}
			for _, kv := range reply.Kvs {
				if !yield(kv, nil) {
					return
				}
				from = string(kv.Key) + "\x00"
			}
			more = reply.More
		}
	}
}

func (b *backend) Break(ctx context.Context, _ string, node recipe.Node, now bool) error {
	// The key may have passed to a later claim since it was listed.
	created := node.Fence / store.FenceBlock
	var err error
	if now {
		_, err = b.txn(ctx, requestTimeout, []clientv3.Cmp{clientv3.Compare(clientv3.CreateRevision(node.Key), "=", created)}, clientv3.OpDelete(node.Key))
	} else {
		err = b.rewrite(ctx, requestTimeout, node.Key, created, clientv3.WithIgnoreLease(), func(r *recipe.Record) { r.Ending = true })
	}
	if errors.Is(err, recipe.ErrGone) {
		return nil
	}
	return err
}

// read returns the key that was created at that revision.
func (b *backend) read(ctx context.Context, timeout time.Duration, key string, created int64) (modified int64, _ recipe.Record, _ error) {
	reply, err := b.get(ctx, timeout, key)
	if err != nil {
		return 0, recipe.Record{}, err
	}
	if len(reply.Kvs) == 0 || reply.Kvs[0].CreateRevision != created {
		return 0, recipe.Record{}, recipe.ErrGone
	}
	return reply.Kvs[0].ModRevision, recipe.ParseRecord(reply.Kvs[0].Value), nil
}

// rewrite changes a key's record and lease. A copy of the request that arrives
// after a later rewrite has no effect.
func (b *backend) rewrite(ctx context.Context, timeout time.Duration, key string, created int64, lease clientv3.OpOption, change func(*recipe.Record)) error {
	for {
		modified, record, err := b.read(ctx, timeout, key, created)
		if err != nil {
			return err
		}
		change(&record)
		unchanged := []clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(key), "=", modified)}
		if reply, err := b.txn(ctx, timeout, unchanged, clientv3.OpPut(key, string(record.Bytes()), lease)); err != nil || reply.Succeeded {
			return err
		}
	}
}
