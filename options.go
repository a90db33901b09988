package holdfast

import (
	"log/slog"
	"time"
	"unicode/utf8"

	"github.com/holdfast-lock/holdfast/internal/piggyback"
	"github.com/holdfast-lock/holdfast/store"
)

const (
	defaultTTL       = 30 * time.Second
	defaultWarnAfter = 10 * time.Second
	noWaitLimit      = -1

	minLease      = 10 * time.Millisecond
	maxLease      = 366 * 24 * time.Hour
	maxNameBytes  = store.MaxNameLength
	maxLabelBytes = 256
	maxNames      = 10_000
)

// Option changes one call or, given to [New], the defaults of every call. Of
// two options that set the same thing, the later one counts.
type Option func(*settings) error

type settings struct {
	terms
	wait      time.Duration // or noWaitLimit
	warnAfter time.Duration
	reenter   bool
	// client is set only while New applies options.
	client *Client
}

// terms are the options that shape a grant.
type terms struct {
	ttl, atMost, atLeast time.Duration
	limit                int
	strict               bool
	label                string
	accessFactory        *piggyback.Factory
}

// passable reports whether a grant may go from one goroutine to the next
// without the store, which could not enforce anything counted from the grant.
func (t *terms) passable() bool {
	return t.limit == 1 && t.atMost == 0 && t.atLeast == 0 && !t.strict
}

// share returns a pointer to t, which must not be changed. Most calls have the terms
// of the last one, and a copy in each claim and queue would be an eighth of their memory.
func (c *Client) share(t terms) *terms {
	shared := c.lastTerms.Load()
	if shared == nil || *shared != t {
		shared = new(terms)
		*shared = t
		c.lastTerms.Store(shared)
	}
	return shared
}

func (s settings) with(options []Option) (settings, error) {
	if len(options) == 0 {
		return s, nil
	}
	changed := s
	for _, option := range options {
		if option == nil {
			return s, store.Invalid("an option is nil")
		}
		if err := option(&changed); err != nil {
			return s, err
		}
	}
	return changed, nil
}

// TTL sets how long the lock outlives a dead holder: 30 s by default, and from
// 10 ms to 366 days. It is renewed every third of that. A store may round it up.
func TTL(d time.Duration) Option {
	return func(s *settings) error {
		s.ttl = d
		return checkDuration("TTL", d, minLease)
	}
}

// AtMost fixes the lease: it is lost d after the grant, less the safety margin.
// A holder that dies still frees the name within the TTL.
func AtMost(d time.Duration) Option {
	return func(s *settings) error {
		s.atMost = d
		return checkDuration("AtMost", d, minLease)
	}
}

// NoAtMost undoes an [AtMost] that was given to [New].
func NoAtMost() Option { return func(s *settings) error { s.atMost = 0; return nil } }

// AtLeast keeps the name taken for d from the grant, even after an unlock or a
// crash. It suits cron jobs on several hosts, and refusing repeated clicks.
// AtLeast(0) undoes a default, and [Lease.WaiveAtLeast] gives a name back early.
func AtLeast(d time.Duration) Option {
	return func(s *settings) error {
		s.atLeast = d
		return checkDuration("AtLeast", d, 0)
	}
}

// Wait gives up after d, with [ErrBusy] or, in an outage, [ErrUnavailable].
// Wait(0) makes any call a try. By default a call waits until its context ends.
func Wait(d time.Duration) Option {
	return func(s *settings) error {
		s.wait = d
		if d < 0 {
			return store.Invalid("Wait is %v; it cannot be negative", d)
		}
		return nil
	}
}

// NoWaitLimit undoes a [Wait] that was given to [New].
func NoWaitLimit() Option { return func(s *settings) error { s.wait = noWaitLimit; return nil } }

// WarnAfter sets how long a call waits before that is logged, with who holds the
// name and what the caller holds: 10 s by default. WarnAfter(0) logs nothing.
func WarnAfter(d time.Duration) Option {
	return func(s *settings) error {
		s.warnAfter = d
		return checkDuration("WarnAfter", d, 0)
	}
}

// Reenter lets a call join a lease that its context carries on the same name,
// with the same fence. Without it such a call fails with [ErrHeld].
//
// The outer holder is not stopped meanwhile. So do not give its context to a
// goroutine that it does not wait for: both would be inside the lock.
func Reenter() Option { return func(s *settings) error { s.reenter = true; return nil } }

// NoReenter undoes a [Reenter] that was given to [New].
func NoReenter() Option { return func(s *settings) error { s.reenter = false; return nil } }

// Shared asks for a read lock, which excludes only exclusive holders.
func Shared() Option { return Limit(store.Unlimited) }

// Limit makes the lock a semaphore with at most n holders. Holders that
// disagree never exceed the smallest limit among them. The default is 1.
func Limit(n int) Option {
	return func(s *settings) error {
		s.limit = min(n, store.Unlimited)
		if n < 1 {
			return store.Invalid("Limit is %d; it must be at least 1", n)
		}
		return nil
	}
}

// StrictOrder serves callers strictly first come, first served across
// processes. Without it, goroutines of one client pass the lock among
// themselves for a short turn, which is much faster.
func StrictOrder() Option { return func(s *settings) error { s.strict = true; return nil } }

// NoStrictOrder undoes a [StrictOrder] that was given to [New].
func NoStrictOrder() Option { return func(s *settings) error { s.strict = false; return nil } }

// Label sets up to 256 bytes of text that [Client.Inspect] shows beside the holder.
func Label(text string) Option {
	return func(s *settings) error {
		s.label = text
		return checkText("the label", text, maxLabelBytes)
	}
}

// Logger sets where a client reports trouble that it has no caller to tell.
// The default is [slog.Default]. It is an option of [New] only.
func Logger(logger *slog.Logger) Option {
	return func(s *settings) error {
		if s.client == nil {
			return store.Invalid("Logger is an option of New, not of a call")
		}
		if logger == nil {
			return store.Invalid("Logger is nil")
		}
		s.client.logger = logger
		return nil
	}
}

// Observe sets a client's observer. It is an option of [New] only.
func Observe(observer Observer) Option {
	return func(s *settings) error {
		if s.client == nil {
			return store.Invalid("Observe is an option of New, not of a call")
		}
		s.client.observer = observer
		return nil
	}
}

func checkDuration(option string, d, least time.Duration) error {
	if d < least || d > maxLease {
		return store.Invalid("%s is %v; it must be from %v to 366 days", option, d, least)
	}
	return nil
}

func checkName(name string) error {
	if name == "" {
		return store.Invalid("the name is empty")
	}
	return checkText("the name", name, maxNameBytes)
}

func checkText(what, text string, maxBytes int) error {
	if len(text) > maxBytes {
		return store.Invalid("%s has %d bytes; the limit is %d", what, len(text), maxBytes)
	}
	if !utf8.ValidString(text) {
		return store.Invalid("%s is not valid UTF-8", what)
	}
	return nil
}
