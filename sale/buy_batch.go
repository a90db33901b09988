package sale

import (
	"fmt"
	"slices"

	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
)

// outcome is one of the codes of buy.lua, or replayed. Those up to accepted have an
// order. Those from stalled on decide nothing, and the purchase is sent again.
type outcome int64

const (
	replayed outcome = -1
	accepted outcome = 0
	early    outcome = 4
	stalled  outcome = 8
	again    outcome = 9
	outdated outcome = 10
)

// refusals is indexed by outcome.
var refusals = [outdated + 1]error{1: ErrSoldOut, ErrNotEnough, ErrLimit, ErrNotOpen, ErrPaused, ErrEnded, ErrHalted}

// purchase is a request on its way through the lane.
type purchase struct {
	segment                   *segment
	id                        string // the order's, which ends in the token
	token, buyer              string
	recordEnd, amount, callID string // amount and callID are parts of recordEnd
	quantity                  int64
	lines                     []Line
	round                     int64 // see buy.lua
	*purchaseBatch                  // of the latest send
	outcome                   outcome
	refusal                   error
	record, item, buyersHold  string
	free, held                int64
}

// purchaseBatch is what the purchases of one script share.
type purchaseBatch struct {
	err                  error
	uncertain            bool // they may have been accepted despite err
	commit               *commitWait
	source               source
	created, hold, opens int64 // in milliseconds
}

// newPurchase cuts all of its strings from one allocation. It keeps an earlier attempt's
// id for this call of Buy, so that it knows that attempt's order for its own.
func newPurchase(h *handle, r *Request, earlier *purchase) (*purchase, error) {
	lines, err := h.items.sorted(r.Items)
	if err != nil {
		return earlier, err
	}
	call := make([]byte, 0, callIDLength)
	if earlier != nil {
		call = append(call, earlier.callID...)
	} else {
		call = appendRandom(call, callIDLength)
	}
	g := h.segmentOf(r.Buyer)
	buffer := appendToken(append(make([]byte, 0, 192), g.idPrefix...), r.Buyer, r.Key)
	idEnd := len(buffer)
	buffer = h.items.appendAmount(buffer, r.Quantity, lines)
	amountEnd := len(buffer)
	text := string(appendRecordEnd(buffer, call, r.Buyer, r.Meta))
	return &purchase{
		segment: g, id: text[:idEnd], token: text[idEnd-tokenLength : idEnd], buyer: r.Buyer, quantity: r.Quantity, lines: lines,
		recordEnd: text[idEnd:], amount: text[idEnd:amountEnd], callID: text[amountEnd+1:][:callIDLength],
	}, nil
}

func (p *purchase) Route() string { return p.segment.route }

// order fills in the order that was accepted or replayed. ownCreated is when this call
// of Buy last saw its purchase accepted: a recovery does not keep the ids of calls.
func (p *purchase) order(r *Request, ownCreated int64, order *Order) error {
	if p.outcome == accepted {
		created := timeOf(p.created)
		*order = Order{
			ID: p.id, Sale: r.Sale, Buyer: r.Buyer, Quantity: p.quantity, Items: p.lines, State: Sold, Meta: r.Meta,
			Created: created, Updated: created,
		}
		if p.hold > 0 {
			order.State, order.Expires = Held, timeOf(p.created+p.hold)
		}
		return nil
	}
	earlier, details, err := p.segment.decodeOrder(p.token, p.record)
	switch {
	case err != nil:
		return err
	case earlier.Quantity != p.quantity:
		return fmt.Errorf("%w: its quantity was %d, not %d", ErrKeyReused, earlier.Quantity, p.quantity)
	case !slices.Equal(earlier.Items, p.lines):
		return fmt.Errorf("%w: its items were %v, not %v", ErrKeyReused, earlier.Items, p.lines)
	case r.Meta != "" && earlier.Meta != r.Meta:
		return fmt.Errorf("%w: its meta was different", ErrKeyReused)
	}
	earlier.Replayed = callIDOf(details) != p.callID && millisOf(earlier.Created) != ownCreated
	*order = earlier
	return nil
}

// explain adds to a refusal what the buyer can do about it. unsold is the units that are
// free or held, of the item that ran out or else of the sale.
func (p *purchase) explain(refusal error, unsold int64) error {
	e := RefusalError{Err: refusal, Item: p.segment.items.idOf(p.item)}
	wanted := p.quantity
	if i := indexOfItem(p.lines, e.Item); i >= 0 {
		wanted = p.lines[i].Quantity
	}
	e.MayReturn = unsold >= wanted && (refusal == ErrSoldOut || refusal == ErrNotEnough) //nolint:errorlint // from a table
	if p.outcome == early {
		e.Opens = timeOf(p.opens)
	}
	if p.buyersHold != "" {
		e.Hold = p.segment.idPrefix + p.buyersHold
	}
	if e == (RefusalError{Err: refusal}) {
		return refusal
	}
	detailed := e
	return &detailed
}

// purchaseCodec runs a batch of purchases as one call of buy.lua. With replicated, a yes
// waits for Redis's replicas in place of the database.
type purchaseCodec struct{ replicated bool }

func (c purchaseCodec) Encode(purchases []*purchase) redisio.Call {
	g := purchases[0].segment
	// A server that nobody has checked takes no stock. After a restart it would sell units that
	// it has forgotten selling. After a promotion it would make an order for a buyer whose
	// retry the old primary may yet refuse.
	return redisio.CallInEpoch(g.route, func(server *redisio.Epoch) redisio.Call {
		return c.encode(purchases, g.stalled.Load() || server != g.checkedOn.Load())
	})
}

func (c purchaseCodec) encode(purchases []*purchase, takeNothing bool) redisio.Call {
	g, round, amount := purchases[0].segment, purchases[0].round, purchases[0].amount
	buyers := make(map[string]struct{}, len(purchases))
	for _, p := range purchases {
		if round, buyers[p.buyer] = min(round, p.round), struct{}{}; p.amount != amount {
			amount = ""
		}
	}
	mode := "wait"
	if takeNothing {
		mode = "stop"
	} else if c.replicated {
		mode = "trust"
	}
	call := g.call(buyScript, 4+3*len(purchases))
	call.Args(mode, round, amount, len(buyers) < len(purchases))
	for _, p := range purchases {
		call.Args(&p.token)
	}
	for _, p := range purchases {
		call.Args(&p.buyer)
	}
	for _, p := range purchases {
		call.Args(&p.recordEnd)
	}
	return call
}

func (c purchaseCodec) Decode(purchases []*purchase, result redisio.Result) {
	g, batch := purchases[0].segment, &purchaseBatch{}
	for _, p := range purchases {
		p.purchaseBatch = batch
	}
	a, err := g.checkedAnswer(result, c.replicated)
	if err == nil {
		if reply, _ := a.value.([]any); !batch.decode(purchases, reply) {
			err = unexpected(a.value)
		}
	}
	if err != nil {
		_, turnedAway := result.Reply.(string)
		batch.err, batch.uncertain = err, result.InDoubt || result.Err == nil && !turnedAway && mayHaveTaken(purchases, result)
		return
	}
	switch {
	case slices.ContainsFunc(purchases, func(p *purchase) bool { return p.outcome == stalled }) && !c.replicated:
		batch.commit = g.awaitComparison(a.head) // which ends the stall if it succeeds
	case slices.ContainsFunc(purchases, func(p *purchase) bool { return p.outcome <= accepted }):
		batch.commit = g.awaitCommit(a, c.replicated)
	}
	batch.source = a.source
}

// mayHaveTaken reads a reply that cannot be relied on. If the script made no order, then
// none can come to light, and its buyers need not be left in doubt.
func mayHaveTaken(purchases []*purchase, result redisio.Result) bool {
	a, err := answerOf(redisio.Result{Reply: result.Reply})
	reply, _ := a.value.([]any)
	return err != nil || !new(purchaseBatch).decode(purchases, reply) ||
		slices.ContainsFunc(purchases, func(p *purchase) bool { return p.outcome <= accepted })
}

// decode reports whether reply is one of buy.lua's.
func (b *purchaseBatch) decode(purchases []*purchase, reply []any) bool {
	if len(reply) < 6 || len(reply)%6 != 0 {
		return false
	}
	b.created, _ = reply[0].(int64)
	b.hold, _ = reply[1].(int64)
	round, _ := reply[2].(int64)
	b.opens, _ = reply[3].(int64)
	usual := []any{nil, reply[5], nil, nil, reply[4], nil}
	valid := b.created > 0
	for _, p := range purchases {
		if p.segment.round.Load() != round { // every purchase reads it, so write only news
			p.segment.round.Store(round)
		}
		valid = valid && p.decode(usual)
	}
	for exception := range slices.Chunk(reply[6:], 6) {
		i, _ := exception[0].(int64)
		valid = valid && i >= 1 && i <= int64(len(purchases)) && purchases[i-1].decode(exception)
	}
	return valid
}

func (p *purchase) decode(exception []any) bool {
	p.record, _ = exception[1].(string)
	p.item, _ = exception[2].(string)
	p.free, _ = exception[3].(int64)
	p.held, _ = exception[4].(int64)
	p.buyersHold, _ = exception[5].(string)
	if code, ok := exception[1].(int64); ok && code >= 0 && code < int64(len(refusals)) {
		p.outcome, p.refusal = outcome(code), refusals[code]
		return true
	}
	p.outcome, p.refusal = replayed, nil
	return p.record != ""
}
