package sale

import (
	"errors"
	"fmt"

	"github.com/holdfast-lock/holdfast"
)

// Refusals are definite: the call changed nothing.
var (
	// ErrSoldOut means that too few units are free. Held units may yet return.
	ErrSoldOut error = &refusal{"sold_out", "sold out", nil}
	// ErrNotEnough is the ErrSoldOut of a purchase for which some units are free.
	ErrNotEnough error = &refusal{"not_enough", "fewer units are left than were asked for", ErrSoldOut}
	// ErrLimit means that the purchase would take the buyer past Spec.PerBuyer.
	ErrLimit error = &refusal{"limit", "over the limit per buyer", nil}
	// ErrNotOpen means that the sale has yet to open, is paused or has ended.
	ErrNotOpen error = &refusal{"not_open", "not open", nil}
	// ErrPaused is the ErrNotOpen of a paused sale.
	ErrPaused error = &refusal{"paused", "paused", ErrNotOpen}
	// ErrEnded is the ErrNotOpen of a sale that will not open again.
	ErrEnded error = &refusal{"ended", "ended", ErrNotOpen}
	// ErrKeyReused means that the key was first used with another quantity.
	ErrKeyReused error = &refusal{"key_reused", "the key was used with another quantity", nil}
	// ErrState means that the order's state does not allow the move.
	ErrState error = &refusal{"wrong_state", "the order's state does not allow that", nil}
	// ErrExpired is the ErrState of an order whose hold ran out.
	ErrExpired error = &refusal{"expired", "the hold has expired", ErrState}
	// ErrUnknownSale means that there is no such sale.
	ErrUnknownSale error = &refusal{"unknown_sale", "no such sale", nil}
	// ErrUnknownOrder means that there is no such order.
	ErrUnknownOrder error = &refusal{"unknown_order", "no such order", nil}
	// ErrExists means that another sale has the id.
	ErrExists error = &refusal{"exists", "the sale exists", nil}
	// ErrUnsettled means that deleting the sale would lose something, or resuming it would oversell.
	ErrUnsettled error = &refusal{"unsettled", "the sale is not settled", nil}
	// ErrInvalid means that an argument or option is bad. The message says which.
	ErrInvalid error = &refusal{"invalid", "invalid input", holdfast.ErrInvalid}
	// ErrDamaged means that Redis has lost the sale, or part of it. See [Shop.Restore].
	ErrDamaged error = &refusal{"damaged", "all or part of the sale is missing from Redis; rebuild it", nil}
)

var (
	// ErrUnavailable means that Redis could not say. Every call is safe to repeat.
	ErrUnavailable = holdfast.ErrUnavailable
	// ErrClosed means that the Shop was closed.
	ErrClosed = holdfast.ErrClosed
)

type refusal struct {
	reason, text string
	broader      error
}

func (r *refusal) Error() string { return "sale: " + r.text }
func (r *refusal) Unwrap() error { return r.broader }

// Reason names the cause of err in one word out of a small, fixed set, such as
// "sold_out" or "unavailable". It is "error" for a cause that has no name.
func Reason(err error) string {
	if r, ok := err.(*refusal); ok { //nolint:errorlint // a short cut for the crowd that is refused
		return r.reason
	}
	if errors.Is(err, ErrUnavailable) || errors.Is(err, ErrClosed) || isContextError(err) {
		return "unavailable"
	}
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.reason
	}
	return "error"
}

// UncertainError is the error of a purchase that may have been accepted. To find
// out, repeat the request with Key. It matches [ErrUnavailable].
type UncertainError struct {
	// Key is the request's key, or the one made up for it.
	Key string
	Err error
}

func (e *UncertainError) Error() string {
	return fmt.Sprintf("sale: outcome unknown, retry with the key %q: %v", e.Key, e.Err)
}

func (e *UncertainError) Unwrap() []error { return []error{ErrUnavailable, e.Err} }

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

func unknownSale(id string) error { return fmt.Errorf("%w: %q", ErrUnknownSale, id) }
