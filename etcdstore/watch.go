package etcdstore

import (
	"cmp"
	"context"
	"errors"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/holdfast-lock/holdfast/internal/consensus/recipe"
)

const (
	// watchTimeout is how long a waiter tries to set a watch before it polls.
	watchTimeout = time.Second
	// catchUp is how often etcd serves the watches that are behind.
	catchUp = 100 * time.Millisecond
	// firstLook is when a new watch is first suspected of being behind.
	firstLook = 5 * time.Millisecond
)

var errWatchClosed = errors.New("etcd: the watch was not created")

// Watch starts from the present. One from an earlier revision would always wait
// for etcd's catch-up loop.
func (t *ownKey) Watch(ctx context.Context, key string, fire func()) (func(), error) {
	options := []clientv3.OpOption{clientv3.WithCreatedNotify()}
	if key == recipe.AnyNode {
		key, options = t.dir, append(options, clientv3.WithPrefix(), clientv3.WithFilterPut())
	}
	l, err := t.connection(ctx)
	if err != nil {
		return nil, err
	}
	watching, stop := context.WithCancel(t.ctx)
	ctx, cancel := context.WithTimeout(ctx, watchTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, stop)()

	events := l.watcher.Watch(t.login.addToken(watching), key, options...)
	created := <-events
	if !created.Created || created.Canceled {
		stop()
		return nil, cmp.Or(created.Err(), errWatchClosed)
	}
	go func() {
		defer stop()
		t.await(watching, events, key, created.Header.GetRevision())
		if watching.Err() == nil {
			fire()
		}
	}()
	return stop, nil
}

// await returns at the first event after revision. A watch that was created
// during a write starts in the catch-up loop after all, so until that has run,
// the key is also read a few times.
func (t *ownKey) await(ctx context.Context, events clientv3.WatchChan, key string, revision int64) {
	for pause := firstLook; key != t.dir && pause < catchUp/2; pause *= 3 {
		select {
		case <-events:
			return
		case <-time.After(pause):
		}
		reply, err := t.get(ctx, catchUp, key, clientv3.WithKeysOnly())
		if err == nil && (len(reply.Kvs) == 0 || reply.Kvs[0].ModRevision > revision) {
			return
		}
	}
	<-events
}
