package etcdstore

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/holdfast-lock/holdfast/internal/consensus/recipe"
)

// timesLeft remembers what the server said about each lease.
type timesLeft map[int64]time.Duration

// nodes puts the keys of one name in line. It asks for the time left of every
// key if given somewhere to remember the answers, and otherwise of kept ones.
func (b *backend) nodes(ctx context.Context, keys []*mvccpb.KeyValue, known timesLeft) []recipe.Node {
	slices.SortStableFunc(keys, func(a, b *mvccpb.KeyValue) int { return cmp.Compare(a.CreateRevision, b.CreateRevision) })
	nodes := make([]recipe.Node, len(keys))
	for i, kv := range keys {
		record := recipe.ParseRecord(kv.Value)
		nodes[i] = recipe.Node{Key: string(kv.Key), Created: kv.CreateRevision, Party: record.Party()}
		nodes[i].Fence = record.Offset.Fence(kv.CreateRevision)
		if known != nil {
			if _, asked := known[kv.Lease]; !asked && kv.Lease != 0 {
				known[kv.Lease] = b.timeLeft(ctx, kv.Lease)
			}
			nodes[i].Left = known[kv.Lease]
		} else if record.Kept {
			nodes[i].Left = b.timeLeft(ctx, kv.Lease)
		} else if keep := time.Duration(record.Keep) * time.Millisecond; keep > 0 {
			nodes[i].Left = min(time.Until(nodes[i].Since.Add(keep)), keep) // the clocks may differ
		}
	}
	return nodes
}

// timeLeft is a hint, and zero if there is none. The server rounds it down.
func (b *backend) timeLeft(ctx context.Context, id int64) time.Duration {
	reply, err := request(ctx, b, time.Second, func(ctx context.Context, via *connection) (*clientv3.LeaseTimeToLiveResponse, error) {
		return via.leases.TimeToLive(ctx, clientv3.LeaseID(id))
	})
	if err != nil {
		return 0
	}
	return time.Duration(reply.TTL+1) * time.Second
}
