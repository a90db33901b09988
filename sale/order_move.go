package sale

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
	"github.com/holdfast-lock/holdfast/store"
)

// Order returns an order as it now is.
func (s *Shop) Order(ctx context.Context, id string) (Order, error) {
	return s.withOrder(ctx, id, nil, func(g *segment, token string) (Order, error) {
		m, err := g.move(ctx, token, "look", "")
		return m.order, err
	})
}

// Confirm sells a held order. It also revives one whose hold has expired, if its units
// are still free and the buyer's limit allows, even after the sale has closed. Like the
// other moves it is safe to repeat, and if it fails with [ErrState] or [ErrExpired] it
// also returns the order as it is.
func (s *Shop) Confirm(ctx context.Context, id string) (Order, error) {
	order, err := s.withOrder(ctx, id, nil, func(g *segment, token string) (Order, error) {
		m, err := g.move(ctx, token, "confirm", "")
		if err != nil || m.order.State != Expired {
			return m.order, err
		}
		return g.revive(ctx, token, m.order)
	})
	return expect(order, err, "confirm", Sold)
}

// Cancel returns a held order's units to the sale and to its buyer's limit.
func (s *Shop) Cancel(ctx context.Context, id string) (Order, error) {
	return s.simpleMove(ctx, id, "cancel", "", Cancelled)
}

// ExtendHold makes a held order last for at least d from now.
func (s *Shop) ExtendHold(ctx context.Context, id string, d time.Duration) (Order, error) {
	if d <= 0 || d > MaxHold {
		return Order{}, invalid("the extension must be above 0 and at most %v, not %v", MaxHold, d)
	}
	return s.simpleMove(ctx, id, "extend", strconv.FormatInt(ceilMillisecond(d).Milliseconds(), 10), Held)
}

func (s *Shop) simpleMove(ctx context.Context, id, verb, argument string, want State) (Order, error) {
	order, err := s.withOrder(ctx, id, nil, func(g *segment, token string) (Order, error) {
		m, err := g.move(ctx, token, verb, argument)
		return m.order, err
	})
	return expect(order, err, verb, want)
}

// expect turns an order that a move did not leave in the state want into an error.
func expect(order Order, err error, verb string, want State) (Order, error) {
	if err != nil || order.State == want {
		return order, err
	}
	return order, wrongState(order, verb)
}

func wrongState(order Order, verb string) error {
	if order.State == Expired {
		return ErrExpired
	}
	return fmt.Errorf("%w: cannot %s an order that is %s", ErrState, verb, order.State)
}

// revive returns an expired order as it is after the attempt to sell it.
func (g *segment) revive(ctx context.Context, token string, order Order) (Order, error) {
	_, err := g.handle.gatherUnits(ctx, g, order.Quantity, func() (bool, error) {
		m, err := g.move(ctx, token, "revive", strconv.FormatInt(millisOf(order.Updated), 10))
		if order = m.order; err == nil && m.code == moveAgain {
			err = errAgain
		}
		return m.code == moveShort, err
	})
	return order, err
}

// withOrder is withSale for the segment of an order. If the order's sale has
// been deleted it goes to the database, and applies amend there unless that is nil.
func (s *Shop) withOrder(
	ctx context.Context, text string, amend func(Order) (Order, error), f func(g *segment, token string) (Order, error),
) (order Order, err error) {
	id, err := parseOrderID(text)
	if err != nil {
		return Order{}, err
	}
	err = s.retry(ctx, func() error {
		err := s.trySale(ctx, id.sale, func(h *handle) (err error) {
			if h.incarnation == id.incarnation && id.segment < len(h.segments) {
				order, err = f(h.segments[id.segment], id.token)
				return err
			}
			// The handle may be out of date, or Redis may have gone back to an earlier sale.
			if _, err = h.home().checkedSummary(ctx); err == nil {
				err = h.home().flush(ctx)
			}
			if err == nil {
				err = unknownSale(id.sale)
			}
			return err
		})
		if errors.Is(err, ErrUnknownSale) {
			order, err = s.deletedOrder(ctx, id, amend)
		}
		return err
	})
	if err != nil && !errors.Is(err, ErrState) {
		return Order{}, err
	}
	return order, err
}

// deletedOrder reads or amends an order whose sale is in the database alone.
func (s *Shop) deletedOrder(ctx context.Context, id orderID, amend func(Order) (Order, error)) (order Order, err error) {
	unknown := fmt.Errorf("%w: %q", ErrUnknownOrder, id.String())
	if !s.hasDatabase() {
		return Order{}, unknown
	}
	ctx, cancel := context.WithTimeout(ctx, databaseWait)
	defer cancel()
	stored, err := s.database().Find(ctx, id.sale)
	if err != nil {
		return Order{}, err
	}
	i := slices.IndexFunc(stored, func(sale StoredSale) bool { return sale.Incarnation == id.incarnation && sale.Stage.gone() })
	switch {
	case i < 0:
		return Order{}, unknown
	case amend == nil:
		order, err = s.database().Order(ctx, stored[i].Info, id.String())
	default:
		order, err = s.database().Amend(ctx, stored[i].Info, id.String(), amend)
	}
	return endHold(order), err
}

// endHold shows an order of a deleted sale, whose hold nothing can confirm any more.
func endHold(order Order) Order {
	if order.State == Held {
		order.State = Expired
	}
	return order
}

// The codes of move.lua.
const moveShort, moveAgain = 1, 2

// moved is the answer to a move.
type moved struct {
	order   Order
	details string
	code    int64
}

// move applies a verb of move.lua, and returns once the order as it then is, is safe.
func (g *segment) move(ctx context.Context, token, verb, argument string) (result moved, err error) {
	m := &move{segment: g, token: token, verb: verb, argument: argument}
	if inFlight, err := g.shop.moves.of(!g.awaitsDatabase()).Do(ctx, m); err != nil {
		if inFlight != nil {
			err = store.Unavailable(err) // it may yet run, so this is no refusal
		}
		return moved{}, err
	}
	if err = m.err; err == nil {
		err = m.commit.wait(ctx)
	}
	if err == nil && m.mayBeWronglyRefused() && g.awaitsDatabase() && !g.shop.hasDatabase() {
		_, err = g.probe(ctx)
	} else if err == nil && m.commit == nil {
		err = g.awaitReadLease(ctx, m.source)
	}
	if err != nil {
		return moved{}, err
	}
	if m.record == "" {
		return moved{}, fmt.Errorf("%w: %q", ErrUnknownOrder, g.idPrefix+token)
	}
	result.code = m.code
	if result.order, result.details, err = g.decodeOrder(token, m.record); verb != "revive" && !result.order.State.TakesStock() {
		g.handle.shortage.Store(nil)
	}
	return result, err
}

// move is a request on its way through the lane, and then its answer.
type move struct {
	segment               *segment
	token, verb, argument string

	record string
	code   int64
	commit *commitWait
	source source
	err    error
}

func (m *move) Route() string { return m.segment.route }

// mayBeWronglyRefused reports whether the move was refused for a reason that later changes
// undo. Its caller gives up for good, so the database is asked whether Redis has missed any.
func (m *move) mayBeWronglyRefused() bool {
	switch stateOf(m.record[:min(1, len(m.record))]) {
	case "":
		return true
	case Expired:
		return m.verb != "look" && m.verb != "confirm" // a revival follows that
	case Held:
		return m.verb == "refund" || m.verb == "refund part"
	default:
		return false
	}
}

type moveCodec struct{ replicated bool }

func (moveCodec) Encode(moves []*move) redisio.Call {
	call := moves[0].segment.call(moveScript, 3*len(moves))
	for _, m := range moves {
		call.Args(&m.token, &m.verb, &m.argument)
	}
	return call
}

func (c moveCodec) Decode(moves []*move, result redisio.Result) {
	g := moves[0].segment
	a, err := g.checkedAnswer(result, c.replicated)
	reply, _ := a.value.([]any)
	if err == nil && len(reply) != 2*len(moves) {
		err = unexpected(a.value)
	}
	if err != nil {
		for _, m := range moves {
			m.err = err
		}
		return
	}
	shared := g.awaitCommit(a, c.replicated)
	var compared *commitWait
	for i, m := range moves {
		m.record, _ = reply[2*i].(string)
		m.code, _ = reply[2*i+1].(int64)
		m.source = a.source
		if m.commit = shared; m.mayBeWronglyRefused() && !c.replicated {
			if compared == nil {
				compared = g.awaitComparison(a.head)
			}
			m.commit = compared
		}
	}
}
