package faultrun

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/internal/hostclock"
	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
	"github.com/holdfast-lock/holdfast/internal/redis/trust"
)

const (
	// orderVariable carries a client's order, and tells a process that it is one.
	orderVariable = "HOLDFAST_FAULT_RUN_CLIENT"
	// historyDescriptor is the pipe that all clients write to. A line is short
	// enough for its write to be atomic.
	historyDescriptor = 3
)

// Busy names are waited for and held briefly. They show hand-overs and outages.
// Quiet names are tried, and some are held for long. A grant that a failover
// loses shows on them: the new primary has no older grant that keeps rivals out.
var busyNames, quietNames = names("busy", 3), names("quiet", 32)

func names(kind string, count int) []string {
	all := make([]string, count)
	for i := range all {
		all[i] = fmt.Sprintf("%s-%d", kind, i)
	}
	return all
}

// order is what a client process is told.
type order struct {
	Number int // counts the clients from 0
	URL    string
	Data   string // the address of the Redis that keeps the counters
	Naive  bool
	// Lifelong has the client keep one lease for as long as it lives.
	Lifelong bool
	Seed     [2]uint64
	// Host, if valid, is where the client's connections come from.
	Host     testserver.Host
	QuietTTL time.Duration
	Without  trust.Rule
}

// ServeClient makes this process a client if a run started it as one, and then
// never returns. A program that calls [Run] calls this first.
func ServeClient() {
	text, isClient := os.LookupEnv(orderVariable)
	if !isClient {
		return
	}
	c := &client{history: json.NewEncoder(os.NewFile(historyDescriptor, "history"))}
	c.fail(c.serve(text))
}

type client struct {
	order
	recipe   recipe
	counters *redis.Client
	holds    atomic.Int64

	mu      sync.Mutex
	history *json.Encoder
}

func (c *client) serve(text string) (err error) {
	if err = json.Unmarshal([]byte(text), &c.order); err != nil {
		return err
	}
	redisio.DisableRule(c.Without)
	ctx := context.Background()
	c.counters = redis.NewClient(&redis.Options{Addr: c.Data, MaxRetries: -1})
	if c.recipe, err = openRecipe(ctx, c.order, c.counters); err != nil {
		return err
	}
	if c.Lifelong {
		go c.holdForLife(ctx, c.recipe.(fenced).locks)
	}
	r := rand.New(rand.NewPCG(c.Seed[0], c.Seed[1]))
	// One name has two goroutines, for the hand-over within a process.
	for _, name := range append(busyNames[:1:1], busyNames...) {
		go c.contend(ctx, name, rand.New(rand.NewPCG(r.Uint64(), r.Uint64())))
	}
	for range time.Tick(60 * time.Millisecond) {
		work := time.Millisecond
		if r.IntN(5) == 0 {
			work = upTo(r, max(ttl*3/2, c.QuietTTL*3/5))
		}
		go c.cycle(ctx, pick(r, quietNames), true, work)
	}
	return nil
}

func upTo(r *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(r.Int64N(int64(limit)))
}

func (c *client) contend(ctx context.Context, name string, r *rand.Rand) {
	for {
		c.cycle(ctx, name, false, upTo(r, 40*time.Millisecond))
		time.Sleep(upTo(r, 400*time.Millisecond))
	}
}

// cycle takes a lock and adds one to its counter, with work between read and write.
func (c *client) cycle(ctx context.Context, name string, try bool, work time.Duration) {
	h := hold{ID: fmt.Sprint(os.Getpid(), "-", c.holds.Add(1)), Name: name, Asked: hostclock.Now()}
	held, err := c.recipe.lock(ctx, name, try)
	if try && (errors.Is(err, holdfast.ErrBusy) || errors.Is(err, holdfast.ErrUnavailable) || errors.Is(err, holdfast.ErrLost)) {
		return
	} else if err != nil {
		c.fail(err)
	}
	h.Granted, h.Fence, h.Until = hostclock.Now(), held.fence(), promised(held)
	c.send(message{Hold: &h})

	h.Began = hostclock.Now()
	h.Outcome = held.increment(func() (int64, error) {
		h.Read, err = c.counters.IncrBy(ctx, name, 0).Result()
		time.Sleep(work)
		return h.Read, err
	})
	h.Written = hostclock.Now()
	h.Until = min(h.Written, promised(held))
	h.Lost = h.Until < h.Written
	c.send(message{Hold: &h})
	held.unlock()
}

// promised converts the end of a lease. A pause in between only makes it earlier.
func promised(held grant) time.Duration {
	at := hostclock.Now()
	return at + time.Until(held.until())
}

func (c *client) send(m message) {
	c.mu.Lock()
	err := c.history.Encode(m)
	c.mu.Unlock()
	if err != nil {
		os.Exit(1) // the run is over
	}
}

func (c *client) fail(err error) {
	c.send(message{Failure: err.Error()})
	os.Exit(1)
}
