package sqlorders

import (
	"fmt"

	"github.com/holdfast-lock/holdfast/sale"
)

// plan is what a batch changes in the tables.
type plan struct {
	inserts, updates []sale.Order
	taken            int64
	rejections       map[int]error // by position in the batch
}

// newPlan decides what to do with events, given the rows that they already have.
// Events may be repeated or out of order.
func newPlan(guard saleRow, stored map[string]sale.Order, events []sale.Order) plan {
	p := plan{taken: guard.taken, rejections: map[int]error{}}
	latest := make(map[string]int, len(events)) // the position of each order's latest news
	for i, event := range events {
		current, known := stored[event.ID]
		if earlier, seen := latest[event.ID]; seen {
			current, known = events[earlier], true
		}
		switch {
		case known && contradicts(event, current):
			p.rejections[i] = fmt.Errorf("SQL has the order as %d %s, and Redis as %d %s",
				current.Quantity, current.State, event.Quantity, event.State)
		case !known || event.Supersedes(current):
			latest[event.ID] = i
		}
	}

	// Returns come first, since the batch may have a resale before the return that allowed it.
	var fresh []int
	for i, event := range events {
		if at, changed := latest[event.ID]; !changed || at != i {
			continue
		}
		if row, known := stored[event.ID]; known {
			p.updates, p.taken = append(p.updates, event), p.taken+units(event)-units(row)
		} else {
			fresh = append(fresh, i)
		}
	}
	p.inserts = make([]sale.Order, 0, len(fresh))
	for _, i := range fresh {
		if event := events[i]; p.taken+units(event) <= guard.total {
			p.inserts, p.taken = append(p.inserts, event), p.taken+units(event)
		} else {
			p.rejections[i] = fmt.Errorf("the stock guard refused it: SQL has %d of %d units taken", p.taken, guard.total)
		}
	}
	return p
}

// contradicts reports whether two versions cannot be of one order's history,
// which takes a loss of data.
func contradicts(a, b sale.Order) bool {
	return a.Quantity != b.Quantity || a.State != b.State && !a.Supersedes(b) && !b.Supersedes(a)
}

func units(o sale.Order) int64 {
	if o.State.TakesStock() {
		return o.Quantity
	}
	return 0
}
