package recipe

import (
	"context"
	"sync/atomic"

	"github.com/holdfast-lock/holdfast/internal/line"
	"github.com/holdfast-lock/holdfast/store"
)

func admitted(nodes []Node) int {
	limits := make([]int, len(nodes))
	for i, node := range nodes {
		limits[i] = node.Limit
	}
	return line.Admitted(limits)
}

// awaited returns the key that the waiter at a position must watch, so that a release
// wakes only those whom it may admit. That is the node just ahead, except that
// readers in a row wait for the same thing, and that the first waiter for a
// permit may get it from any holder.
func awaited(nodes []Node, position, holders int) string {
	for position > holders && shared(nodes[position]) && shared(nodes[position-1]) {
		position--
	}
	if position == holders && holders > 1 && nodes[position].Limit > 1 {
		return AnyNode
	}
	return nodes[position-1].Key
}

// followsAdmission reports whether next, which watches the waiter ahead, must
// hear when that one is admitted, and not only when it leaves.
func followsAdmission(ahead, next Node) bool {
	return ahead.Limit > 1 && next.Limit > 1 && (!shared(ahead) || !shared(next))
}

func shared(node Node) bool { return node.Limit == store.Unlimited }

// watch is a waiter's one-shot watch.
type watch struct {
	key   string
	stop  func()
	fired atomic.Bool
}

func (w *watch) isOn(key string) bool { return w != nil && w.key == key && !w.fired.Load() }

// startWatch reports whether it worked. If not, the waiter's rechecks serve.
func (p *claimState) startWatch(ctx context.Context, key string) bool {
	p.stopWatch()
	w := &watch{key: key}
	var err error
	w.stop, err = p.own.Watch(ctx, key, func() {
		w.fired.Store(true)
		p.claim.Wake()
	})
	if err != nil {
		p.store.logger.Debug("holdfast: cannot watch; polling", "name", p.claim.Name, "error", err)
		return false
	}
	p.watch = w
	return true
}

func (p *claimState) stopWatch() {
	if p.watch != nil {
		p.watch.stop()
		p.watch = nil
	}
}
