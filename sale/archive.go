package sale

import (
	"context"
	"time"
)

// DatabaseGroup is the name under which [Status.Groups] shows what the database lacks.
const DatabaseGroup = "sql"

// Guard gives the shop a database. Call it right after [New]. From then on every sale
// that the shop creates or uses has that database, for every process: a change is
// reported only once it is stored there, and a sale that Redis loses, or takes back in
// time, is loaded from there. Guard does no I/O.
func (s *Shop) Guard(archive Archive) { s.archive.Store(&archive) }

func (s *Shop) hasDatabase() bool { return s.database() != nil }

func (s *Shop) database() Archive {
	if archive := s.archive.Load(); archive != nil {
		return *archive
	}
	return nil
}

// databaseWait bounds a short call to the database. It is longer than the time for which
// a frozen process can keep a sale's row locked.
const databaseWait = 7 * time.Second

// Archive is the database that keeps sales outside Redis. Package sqlorders has one, and
// only a Shop need call it. An outage is an error that matches [ErrUnavailable].
type Archive interface {
	// Ping returns nil if the database answers.
	Ping(ctx context.Context) error
	// Sales returns the ids of the sales under a Redis prefix that have not been deleted.
	Sales(ctx context.Context, prefix string) ([]string, error)
	// Find returns the sales that have had an id, the oldest first. One whose rows were
	// purged has only its id, its incarnation and its stage.
	Find(ctx context.Context, id string) ([]StoredSale, error)
	// Claim gives a sale's logs a new epoch, so that Store takes no more from an older one.
	// It first adds the sale if it is new. It fails with ErrExists if the sale has been
	// deleted, or is new and another with its id has not.
	Claim(ctx context.Context, sale Settings, prefix, epoch string) (Claim, error)
	// Load returns a sale's orders and restocks.
	Load(ctx context.Context, sale Info) ([]Order, []Restock, error)
	// Store writes all of a commit or, unless each log is at its From in that epoch, nothing.
	Store(ctx context.Context, commit *Commit) (CommitResult, error)
	// Order returns a stored order, or ErrUnknownOrder.
	Order(ctx context.Context, sale Info, id string) (Order, error)
	// Amend replaces an order of a deleted sale by what change returns, if that supersedes it.
	Amend(ctx context.Context, sale Info, id string, change func(Order) (Order, error)) (Order, error)
	// Events is [Shop.Events], with a limit above zero.
	Events(ctx context.Context, after string, limit int) ([]Event, string, error)
}

// Position names an entry in a segment's log. After Redis has gone back in time an
// index is used again, but with another random mark.
type Position struct {
	Index int64
	Mark  string
}

// StoredSale is a sale as an [Archive] has it.
type StoredSale struct {
	// Settings has no stage for a sale that only version 1 of the tables has known.
	Settings
	// Prefix is that of its keys in Redis, or "" if that is not known.
	Prefix string
	// Taken is the units that its held and sold orders take.
	Taken int64
}

// Claim is the result of [Archive.Claim]. Its sale includes every commit up to its Logs, and no other.
type Claim struct {
	StoredSale
	// New is set if the call added the sale.
	New bool
	// Logs has the last stored entry of each segment.
	Logs []Position
}

// Commit is changes to one sale that are stored together.
type Commit struct {
	Sale  Info
	Epoch string
	// Logs says which entries the changes come from.
	Logs []LogRange
	// Changes are in the order in which they were made. An order may be there several times.
	Changes []Event
	// Taken is added to the units that the sale's orders take, and Total to the most that
	// they may. With Recounted set they replace those figures.
	Taken, Total int64
	Recounted    bool
}

// LogRange is the entries of a segment's log after From, up to and including To.
type LogRange struct {
	Segment  int
	From, To Position
}

// CommitResult is the result of [Archive.Store].
type CommitResult struct {
	// Stored is false if a log was not where the commit expected it. Epoch and Log then
	// say where the commit's first log is; they are zero if the database has no such log.
	Stored bool
	Epoch  string
	Log    Position
	// Refused has, by id, the orders that the table of orders would not take, and why.
	// They are stored apart, and Load returns them with the others.
	Refused map[string]error
}
