package redislocks

import (
	"context"
	_ "embed"
	"time"

	"github.com/holdfast-lock/holdfast/internal/redisio"
	"github.com/holdfast-lock/holdfast/store"
)

//go:embed renew.lua
var renewSource string

var renewScript = redisio.NewScript(renewSource)

// The letters of renew.lua's reply.
const (
	letterRenewed = 'r'
	letterShared  = 's'
)

// Renew implements [store.Store].
func (n *Node) Renew(ctx context.Context, c *store.Claim, ttl, keep time.Duration) (store.State, error) {
	r := &renewal{keys: n.layout.keysOf(c.Name), id: c.ID, hold: milliseconds(max(ttl, keep))}
	if _, err := n.renewals.Do(ctx, r); err != nil {
		return store.State{}, err
	}
	if r.result.Err != nil {
		return store.State{}, r.result.Err
	}
	result, renewed := r.result, r.letter == letterRenewed
	if r.letter == letterShared && c.Limit > 1 {
		o := n.newOp(c, verbRenew, r.hold, 0)
		if err := perform(ctx, n.acquires, o); err != nil {
			return store.State{}, err
		}
		result, renewed = &o.batch.Result, o.status == statusDone
	}
	if !renewed {
		return store.State{}, errGone
	}
	return store.State{Since: result.Sent, TTL: ttl}, result.Unacknowledged
}

type renewal struct {
	keys
	id   string
	hold int64

	result *redisio.Result
	letter byte
}

type renewCodec struct{}

func (renewCodec) Encode(renewals []*renewal) redisio.Call {
	call := renewScript.Call(3 * len(renewals))
	for _, r := range renewals {
		call.Key(&r.lock)
	}
	for _, r := range renewals {
		call.Args(&r.id, &r.hold)
	}
	return call
}

func (renewCodec) Decode(renewals []*renewal, result redisio.Result) {
	letters, _ := result.Reply.(string)
	if result.Err == nil && len(letters) != len(renewals) {
		result.Err = errBadReply
	}
	for i, r := range renewals {
		if r.result = &result; result.Err == nil {
			r.letter = letters[i]
		}
	}
}
