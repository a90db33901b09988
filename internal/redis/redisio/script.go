package redisio

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast/store"
)

// Script is a Lua script that is safe to run twice with the same arguments.
type Script struct {
	// text returns strings, boxed once.
	text func() (source, hash any)
}

// NewScript joins parts, so that scripts can share a library of functions.
func NewScript(parts ...string) *Script { return NewScriptFunc(func() []string { return parts }) }

// NewScriptFunc is [NewScript] for parts that take work to find. Reading and hashing every
// script would slow each program's start, so parts is called at the script's first use.
func NewScriptFunc(parts func() []string) *Script {
	return &Script{sync.OnceValues(func() (any, any) {
		source := strings.Join(parts(), "\n")
		return source, redis.NewScript(source).Hash()
	})}
}

// header is the arguments before the keys: the command, the script, the key count.
const header = 3

// Call is one run of a script. Add all keys before any argument.
type Call struct {
	script *Script
	args   []any
	room   *[]any // where args came from
	keys   int

	// These are set by [CallInEpoch].
	route  string
	encode func(*Epoch) Call
	// shortest and longest are the TTLs of the leases that the call may grant or renew.
	shortest, longest time.Duration
	writesData        bool
}

// Call starts a call with room for size keys and arguments.
func (s *Script) Call(size int) Call {
	room := spareArgs.Get().(*[]any)
	return Call{script: s, args: slices.Grow(*room, header+size)[:header], room: room}
}

// spareArgs has empty lists, since a batch's arguments are much of what it allocates.
var spareArgs = sync.Pool{New: func() any { return new([]any) }}

// recycle is for a call that has been answered, and is not sent again.
func (c *Call) recycle() {
	if c.room != nil {
		clear(c.args)
		*c.room = c.args[:0]
		spareArgs.Put(c.room)
	}
	c.args, c.room = nil, nil
}

// CallInEpoch returns a call whose arguments depend on the epoch of the server
// that gets it, which is known only just before it is sent. route is a key in its
// slot.
func CallInEpoch(route string, encode func(*Epoch) Call) Call {
	return Call{route: route, encode: encode}
}

func (c Call) needsEpoch() bool { return c.encode != nil }

// Key adds a key. It takes a pointer, which costs no allocation to pass on.
func (c *Call) Key(key *string) {
	c.args = append(c.args, key)
	c.keys++
}

// Args adds arguments.
func (c *Call) Args(args ...any) { c.args = append(c.args, args...) }

// Lease notes that a call from [CallInEpoch] may grant or renew a lease for ttl.
func (c *Call) Lease(ttl time.Duration) {
	if c.shortest == 0 || ttl < c.shortest {
		c.shortest = ttl
	}
	c.longest = max(c.longest, ttl)
}

// WritesData notes that a durable call writes a lock holder's data. Like a lease,
// it goes on while a replica is missing, as long as its server is confirmed. But no
// grace makes up for a lost write, so it still waits for the replicas that are left.
func (c *Call) WritesData() { c.writesData = true }

func (c *Call) routeKey() string {
	if c.encode != nil {
		return c.route
	}
	return *c.args[header].(*string)
}

func (c *Call) command(epoch *Epoch, withSource bool) *redis.Cmd {
	if c.encode != nil {
		encoded := c.encode(epoch)
		c.script, c.args, c.room, c.keys = encoded.script, encoded.args, encoded.room, encoded.keys
	}
	source, hash := epoch.scriptFor(c.script).text()
	c.args[0], c.args[1], c.args[2] = "evalsha", hash, c.keys
	if withSource {
		c.args[0], c.args[1] = "eval", source
	}
	return command(c.args...)
}

func command(args ...any) *redis.Cmd { return redis.NewCmd(context.Background(), args...) }

// Result is the outcome of a Call.
type Result struct {
	// Reply is the script's reply: an int64, a string, a []any or nil.
	Reply any
	// Err is why there is no reply. See [Classify]. A durable call is not sent
	// at all while it is known that it could not be relied on.
	Err error
	// InDoubt is set with Err if the script may have run, or may yet.
	InDoubt bool
	// Sent was read before the script was sent.
	Sent time.Time
	// Epoch is as [Deployment.Epoch], as last read on the call's connection.
	// Behind a proxy it can be a second old.
	Epoch string
	// In is the epoch that a call from [CallInEpoch] was encoded for.
	In *Epoch

	// The rest is set only for durable calls.

	// Replicated is set if writes on this server need acknowledgements.
	Replicated bool
	// Unacknowledged is set if a failover could undo what the script saw or wrote.
	Unacknowledged error
	// Horizon is set if the call's leases have only short trust, which ends there.
	Horizon *store.Horizon
}
