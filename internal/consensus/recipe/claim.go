package recipe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/internal/line"
	"github.com/holdfast-lock/holdfast/store"
)

const (
	// recheck is how often a waiter near the front looks, in case its watch is silent.
	recheck = time.Second
	// perRecheck is how many places further back add as much again, since each
	// look reads the whole line.
	perRecheck = 16
	// leastWaiterTTL is the least time that a waiter has to ask again.
	leastWaiterTTL = 3 * time.Second
	// rejoins bounds the nodes that one Acquire makes when they keep vanishing.
	rejoins = 3
)

var (
	errVanishing = store.Unavailable(errors.New("the claim's node keeps vanishing"))
	errBroken    = fmt.Errorf("%w: it was broken", store.ErrLost)
)

// claimState is what the process knows about one claim. Whoever has its turn owns
// the fields below that.
type claimState struct {
	store *Store
	claim *store.Claim
	timer *time.Timer
	turn  chan struct{}

	own       OwnNode // nil if the claim has nothing on the server
	mustLeave bool    // own is good only for Leave
	granted   bool
	watch     *watch
	waited    bool
	expiry    time.Time // when the claim is removed, unless it is refreshed
	keepUntil time.Time
	forgotten bool // it is out of Store.claims
}

func (p *claimState) expireAt(expiry time.Time) {
	p.expiry = expiry
	p.timer.Reset(time.Until(expiry))
}

func (p *claimState) acquire(ctx context.Context) (store.State, error) {
	isNew := p.own == nil
	for range rejoins {
		state, err := p.advance(ctx)
		switch {
		case errors.Is(err, store.ErrLost):
			p.mustLeave, p.granted = true, false
		case err != nil && isNew && p.own == nil:
			return state, store.NoEffect(err)
		default:
			return state, err
		}
	}
	return store.State{}, errVanishing
}

// advance joins the line if need be, and finds out where the claim stands.
func (p *claimState) advance(ctx context.Context) (store.State, error) {
	if p.mustLeave {
		if err := p.withdraw(ctx); err != nil {
			return store.State{}, err
		}
	}
	if p.own == nil {
		var err error
		if p.own, err = p.store.backend.NewNode(ctx, p.claim); err != nil {
			return store.State{}, err
		}
	}
	since := time.Now()
	nodes, err := p.look(ctx)
	// A second look follows a new watch, which cannot report what came before it.
	for watched := false; err == nil; watched = true {
		position, holders := p.indexIn(nodes), admitted(nodes)
		switch {
		case position < 0 && p.own.Key() != "":
			return store.State{}, store.ErrLost
		case position >= 0 && position < holders:
			return p.grant(ctx, since, nodes, position)
		case !p.claim.Queue:
			return store.State{Left: timeUntilFree(nodes[:holders], p.claim.Limit)}, p.withdraw(ctx)
		}
		key := awaited(nodes, position, holders)
		if !p.watch.isOn(key) {
			if watched {
				p.claim.Wake()
			} else if p.startWatch(ctx, key) {
				nodes, err = p.own.Line(ctx)
				continue
			}
		}
		return p.wait(ctx, position, timeUntilFree(nodes[:holders], p.claim.Limit))
	}
	return store.State{}, err
}

// look returns the line, having joined it unless the claim is a try that would
// fail. Tries that joined only to leave could keep each other out for ever.
func (p *claimState) look(ctx context.Context) ([]Node, error) {
	if p.own.Key() != "" {
		return p.own.Line(ctx)
	}
	nodes, err := p.own.Join(ctx, !p.claim.Queue)
	if err == nil && p.own.Key() == "" && fits(nodes, p.claim.Limit) {
		nodes, err = p.own.Join(ctx, false)
	}
	p.mustLeave = err != nil
	return nodes, err
}

func (p *claimState) indexIn(nodes []Node) int {
	key := p.own.Key()
	return slices.IndexFunc(nodes, func(node Node) bool { return node.Key == key })
}

func (p *claimState) grant(ctx context.Context, since time.Time, nodes []Node, position int) (store.State, error) {
	p.stopWatch()
	if p.waited && position+1 < len(nodes) && followsAdmission(nodes[position], nodes[position+1]) {
		_ = p.own.Touch(ctx) // the next in line also looks by itself
	}
	p.waited = false
	keep := p.claim.Keep
	if p.granted {
		keep = max(time.Until(p.keepUntil), 0)
	}
	return p.extend(ctx, since, p.claim.TTL, keep)
}

func (p *claimState) renew(ctx context.Context, ttl, keep time.Duration) (store.State, error) {
	if !p.granted {
		return store.State{}, store.ErrLost
	}
	since := time.Now()
	switch record, err := p.own.Read(ctx); {
	case err != nil:
		return store.State{}, err
	case record.Ending:
		return store.State{}, errBroken
	default:
		return p.extend(ctx, since, ttl, keep)
	}
}

func (p *claimState) extend(ctx context.Context, since time.Time, ttl, keep time.Duration) (store.State, error) {
	keepUntil := time.Now().Add(keep)
	ttl, err := p.own.Extend(ctx, since, ttl, keep)
	if err != nil {
		return store.State{}, err
	}
	// The client may not hear this answer, and go on trusting an earlier one. So the node's
	// removal never moves earlier, or the name would be freed under a live holder.
	if expiry := since.Add(ttl); !p.granted || expiry.After(p.expiry) {
		p.expireAt(expiry)
	}
	p.granted, p.keepUntil = true, keepUntil
	return store.State{Fence: p.own.Fence(), Spare: store.FenceBlock - 1, Since: since, TTL: ttl}, nil
}

func (p *claimState) wait(ctx context.Context, position int, left time.Duration) (store.State, error) {
	p.waited = true
	ttl, err := p.own.KeepWaiting(ctx)
	if err != nil {
		return store.State{}, err
	}
	p.expireAt(time.Now().Add(max(ttl, leastWaiterTTL)))
	retry := min(recheck*time.Duration(1+position/perRecheck), ttl/3)
	if left > 0 {
		retry = min(retry, left)
	}
	return store.State{Retry: retry, Left: left}, nil
}

// withdraw removes a node that the client does not hold.
func (p *claimState) withdraw(ctx context.Context) error {
	p.keepUntil = time.Time{}
	if err := p.leave(ctx); !errors.Is(err, store.ErrLost) {
		return err
	}
	return nil
}

func (p *claimState) leave(ctx context.Context) error {
	if p.own == nil {
		return store.ErrLost
	}
	p.stopWatch()
	p.mustLeave = true
	err := p.own.Leave(ctx, max(time.Until(p.keepUntil), 0))
	if err == nil || errors.Is(err, store.ErrLost) {
		p.own.Done(true)
		p.own, p.mustLeave = nil, false
	}
	return err
}

// timeUntilFree is [store.State.Left] for a claim with that limit. A holder whose time
// is unknown may go at any moment.
func timeUntilFree(nodes []Node, limit int) time.Duration {
	holders := make([]line.Holder, len(nodes))
	for i, node := range nodes {
		holders[i] = line.Holder{Limit: node.Limit, Left: node.Left}
	}
	return line.Wait(holders, limit)
}

// fits reports whether a claim with that limit would be admitted behind nodes.
func fits(nodes []Node, limit int) bool {
	return admitted(append(slices.Clip(nodes), Node{Party: store.Party{Limit: limit}})) > len(nodes)
}
