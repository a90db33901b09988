package sale

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// State is where an order stands. It only moves forward: from Held to Sold,
// Cancelled or Expired, and from Sold to Refunded.
type State string

// The states of an order.
const (
	Held      State = "held"
	Sold      State = "sold"
	Cancelled State = "cancelled"
	Expired   State = "expired"
	Refunded  State = "refunded"
)

// TakesStock reports whether an order in this state keeps its units from others.
func (s State) TakesStock() bool { return s == Held || s == Sold }

// statesByLetter holds the states as records abbreviate them.
var statesByLetter = map[string]State{"h": Held, "s": Sold, "c": Cancelled, "e": Expired, "r": Refunded}

// Order is an accepted purchase. Its times are by Redis's clock.
type Order struct {
	ID       string
	Sale     string
	Buyer    string
	Quantity int64
	State    State
	Meta     string
	Created  time.Time
	Updated  time.Time
	// Expires is when the hold ends or would have. It is zero in a sale without holds.
	Expires time.Time
	// Replayed is set by Buy if an earlier call with the same key made the order.
	Replayed bool
}

// Supersedes reports whether o is a later version of the order than earlier.
func (o Order) Supersedes(earlier Order) bool {
	switch earlier.State {
	case Held:
		return o.State != Held || o.Expires.After(earlier.Expires)
	case Sold:
		return o.State == Refunded
	default:
		return false
	}
}

// Restock is stock that was added to a sale.
type Restock struct {
	Key   string
	Units int64
}

// The orders hash also holds restocks, and the tickets of buy.lua.
const (
	restockFieldPrefix = "+"
	ticketPrefix       = "x"
)

// appendRecordTail appends the part of a record that never changes. call tells
// the Buy that made the order from others with the same key.
func appendRecordTail(to []byte, quantity int64, call []byte, buyer, meta string) []byte {
	to = append(strconv.AppendInt(to, quantity, 10), ',')
	to = append(append(to, call...), ',')
	return append(append(append(to, buyer...), '\t'), meta...)
}

// recordOf is the inverse of decodeOrder.
func recordOf(o Order) string {
	created := millisOf(o.Created)
	head := fmt.Appendf(nil, "%c,%d,%d,%d,",
		o.State[0], created, max(0, millisOf(o.Updated)-created), max(0, millisOf(o.Expires)-created))
	return string(appendRecordTail(head, o.Quantity, nil, o.Buyer, o.Meta))
}

// decodeOrder reads a record, whose layout segment.lua gives, and says which call made it.
func (g *segment) decodeOrder(token, record string) (order Order, call string, err error) {
	letter, rest, _ := strings.Cut(record, ",")
	state, valid := statesByLetter[letter]
	var numbers [4]int64
	for i := range numbers {
		var text string
		text, rest, _ = strings.Cut(rest, ",")
		n, err := strconv.ParseUint(text, 10, 48)
		numbers[i], valid = int64(n), valid && err == nil
	}
	created, updated, expires, quantity := numbers[0], numbers[1], numbers[2], numbers[3]
	call, rest, _ = strings.Cut(rest, ",")
	buyer, meta, complete := strings.Cut(rest, "\t")
	if !valid || !complete || created == 0 || quantity == 0 || buyer == "" || !isWord(token, tokenLength) {
		return Order{}, "", fmt.Errorf("sale: unreadable order %.40q: %.80q", token, record)
	}
	order = Order{
		ID: g.idPrefix + token, Sale: g.sale, Buyer: buyer, Quantity: quantity, State: state, Meta: meta,
		Created: timeOf(created), Updated: timeOf(created + updated),
	}
	if expires > 0 {
		order.Expires = timeOf(created + expires)
	}
	return order, call, nil
}

// decodeRestock reports false for a field that is not a readable restock.
func decodeRestock(field, record string) (Restock, bool) {
	key, isRestock := strings.CutPrefix(field, restockFieldPrefix)
	if !isRestock {
		return Restock{}, false
	}
	units, err := strconv.ParseInt(record, 10, 64)
	return Restock{Key: key, Units: units}, err == nil && units > 0
}
