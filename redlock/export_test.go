package redlock

import "time"

// MatureAfter sets the uptime from which a node counts, apart from the longest
// TTL, so that tests without restarts need not wait that long.
func MatureAfter(d time.Duration) Option { return func(c *config) { c.maturity = d } }
