// Package line is the rule that admits claims to a name, for stores that decide
// it in Go: the first n claims hold, for the largest n that none of their
// limits is below.
package line

import "github.com/holdfast-lock/holdfast/store"

// Fits reports whether a claim with this limit may join that many holders, the
// smallest of whose limits is given, if nobody waits ahead of it.
func Fits(holders, smallest, limit int) bool {
	return holders == 0 || holders < min(smallest, limit)
}

// Admitted returns how many claims hold, of a line with these limits.
func Admitted(limits []int) int {
	smallest := store.Unlimited
	for holders, limit := range limits {
		if !Fits(holders, smallest, limit) {
			return holders
		}
		smallest = min(smallest, limit)
	}
	return len(limits)
}
