package store

import "time"

// Entry describes one name at one moment.
type Entry struct {
	Name    string
	Holders []Party
	// Waiters are in line order. Goroutines of one client that wait with equal
	// options share one place.
	Waiters []Party
}

// Party is a holder of a name or a waiter for it.
type Party struct {
	Owner
	// Limit is 1 for an exclusive claim and [Unlimited] for a shared one.
	Limit int
	// Since is when the grant was made or the wait began, on the store's clock,
	// or zero if the store does not record it.
	Since time.Time
	// Fence is the first fence of a holder's grant.
	Fence int64
	// Left is how long a grant lasts without renewal, or zero if it has no
	// expiry or the store cannot tell.
	Left time.Duration
	// Ending marks a grant that is only running out: it was broken, or released
	// before its AtLeast time.
	Ending bool
	// Foreign marks a claim made by another library, of which little is known.
	Foreign bool
}
