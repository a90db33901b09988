package sale

import (
	"errors"
	"fmt"
	"strings"

	"github.com/holdfast-lock/holdfast/internal/redisio"
	"github.com/holdfast-lock/holdfast/store"
)

// purchase is a request on its way through the lane.
type purchase struct {
	segment                            *segment
	token, buyer, quantity, call, tail string

	// The outcome of the latest send.
	err                 error
	decided             bool // the script accepted, replayed or refused it
	straying, uncertain bool
	record              string // of an order that was there already
	created, hold       int64  // of one that was not, in milliseconds
}

// newPurchase cuts all of its strings from one allocation.
func newPurchase(r *Request) *purchase {
	call := appendRandom(make([]byte, 0, callLength), callLength)
	text := string(appendRecordTail(appendToken(make([]byte, 0, 128), r.Buyer, r.Key), r.Quantity, call, r.Buyer, r.Meta))
	p := &purchase{token: text[:tokenLength], buyer: r.Buyer, tail: text[tokenLength:]}
	p.quantity, p.call, _ = strings.Cut(p.tail, ",")
	p.call = p.call[:callLength]
	return p
}

func (p *purchase) Route() string { return p.segment.route }

func (p *purchase) order(r *Request) (Order, error) {
	if p.record != "" {
		order, call, err := p.segment.decodeOrder(p.token, p.record)
		if err == nil && order.Quantity != r.Quantity {
			return Order{}, fmt.Errorf("%w: %d, not %d", ErrKeyReused, order.Quantity, r.Quantity)
		}
		order.Replayed = err == nil && call != p.call
		return order, err
	}
	created := timeOf(p.created)
	order := Order{
		ID: p.segment.idPrefix + p.token, Sale: r.Sale, Buyer: r.Buyer, Quantity: r.Quantity, State: Sold, Meta: r.Meta,
		Created: created, Updated: created,
	}
	if p.hold > 0 {
		order.State, order.Expires = Held, timeOf(p.created+p.hold)
	}
	return order, nil
}

var errEvicting = store.Unavailable(errors.New("sale: Redis is near its memory limit and may evict the sale; " +
	"give it more memory, set maxmemory-policy to noeviction, or use AllowEviction"))

// verdicts is indexed by the codes of buy.lua.
var verdicts = [...]error{nil, ErrSoldOut, ErrNotEnough, ErrLimit, ErrNotOpen, ErrPaused, ErrEnded, errEvicting, errAgain}

// firstUndecided is the first code that asks for another attempt.
const firstUndecided = 7

type purchaseCodec struct{}

func (purchaseCodec) Encode(purchases []*purchase) redisio.Call {
	g := purchases[0].segment
	call := g.call(buyScript, 1+4*len(purchases))
	call.Args(g.evicting.Load())
	for _, p := range purchases {
		call.Args(&p.token)
	}
	for _, p := range purchases {
		call.Args(&p.buyer)
	}
	for _, p := range purchases {
		call.Args(&p.quantity)
	}
	for _, p := range purchases {
		call.Args(&p.tail)
	}
	return call
}

func (purchaseCodec) Decode(purchases []*purchase, result redisio.Result) {
	reply, err := replyOf[[]any](result)
	var created, hold int64
	if err == nil && len(reply) == 2+len(purchases) {
		created, _ = reply[0].(int64)
		hold, _ = reply[1].(int64)
		purchases[0].segment.evicting.Store(result.Evicting != nil)
	}
	if err == nil && created <= 0 {
		err = unexpected(reply)
	}
	for i, p := range purchases {
		p.err, p.decided, p.record, p.created, p.hold = err, false, "", created, hold
		p.straying = result.InDoubt
		p.uncertain = result.InDoubt || result.Err == nil && result.Unacknowledged != nil
		if err == nil {
			p.decode(reply[2+i])
		}
	}
}

func (p *purchase) decode(outcome any) {
	if code, ok := outcome.(int64); ok && code >= 0 && code < int64(len(verdicts)) {
		p.err, p.decided = verdicts[code], code < firstUndecided
	} else if p.record, _ = outcome.(string); p.record != "" {
		p.decided = true
	} else {
		p.err, p.uncertain = unexpected(outcome), true
	}
}
