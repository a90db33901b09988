package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/fence"
	"github.com/holdfast-lock/holdfast/fence/redisfence"
	"github.com/holdfast-lock/holdfast/internal/redis/redisurl"
	"github.com/holdfast-lock/holdfast/storeurl"
)

const actorFlag = "--demo-actor"

// setting is the first line of an actor's input. Arguments would show the password.
type setting struct{ URL, Prefix, Name string }

func (s setting) naiveKey() string { return s.Prefix + s.Name + ":naive" }
func (s setting) dataKey() string  { return s.Prefix + s.Name + ":data" }

// step is each later line: one thing for the actor to do.
type step struct {
	Verb      verb
	Words     []string      // for send
	TTL, Wait time.Duration // for lock
	Value     string        // for writeGuarded
}

type verb int

// The comments say what the answer has.
const (
	send            verb = iota // Text: Redis's reply. Yes: it is not nil
	lock                        // Yes: it has the lock
	isLive                      // Yes: its lease's context has not ended
	isHolder                    // Yes: the store has its grant
	unlock                      // Yes: its lease was intact
	stamp                       // Yes: the guard took its fence
	writeGuarded                // Yes: the guard let the write pass
	countInMutex                // Count: how often it added one
	countInHoldfast             // likewise
)

type answer struct {
	Yes   bool
	Text  string
	Count int
	Error string
}

// ServeActor plays its part and exits, if this process was started as an actor.
// A program that calls [Run] must call it first thing in main.
func ServeActor() {
	if len(os.Args) != 2 || os.Args[1] != actorFlag {
		return
	}
	answers := json.NewEncoder(os.Stdout)
	if err := serve(json.NewDecoder(os.Stdin), answers); !errors.Is(err, io.EOF) {
		_ = answers.Encode(answer{Error: err.Error()}) // nobody else is there to tell
		os.Exit(1)
	}
	os.Exit(0)
}

func serve(steps *json.Decoder, answers *json.Encoder) error {
	ctx, a := context.Background(), &actor{}
	if err := steps.Decode(&a.setting); err != nil {
		return err
	}
	err := a.connect(ctx)
	for reply := (answer{}); err == nil; {
		var next step
		if err = errors.Join(answers.Encode(reply), steps.Decode(&next)); err == nil {
			reply, err = a.perform(ctx, next)
		}
	}
	return err
}

// actor is one process of a scene. It is killed in the end, so it closes nothing.
type actor struct {
	setting
	rdb   redis.UniversalClient
	locks *holdfast.Client
	guard *redisfence.Guard
	lease *holdfast.Lease
	mutex sync.Mutex
}

func (a *actor) connect(ctx context.Context) error {
	config, err := redisurl.Parse(a.URL)
	if err != nil {
		return err
	}
	if a.rdb, err = config.Client(); err != nil {
		return err
	}
	a.guard = redisfence.New(a.rdb, redisfence.Prefix(a.Prefix+"fence:"))
	a.locks, err = storeurl.Open(ctx, a.URL, holdfast.Logger(slog.New(slog.DiscardHandler)))
	return err
}

func (a *actor) perform(ctx context.Context, s step) (answer, error) {
	switch s.Verb {
	case send:
		words := make([]any, len(s.Words))
		for i, word := range s.Words {
			words[i] = word
		}
		reply, err := a.rdb.Do(ctx, words...).Result()
		said, err := yesUnless(err, redis.Nil)
		said.Text = fmt.Sprint(reply)
		return said, err
	case lock:
		var err error
		a.lease, err = a.locks.Lock(ctx, a.Name, holdfast.TTL(s.TTL), holdfast.Wait(s.Wait))
		if s.Wait < playTime && errors.Is(err, holdfast.ErrUnavailable) {
			return answer{}, nil // a slow answer ran into the end of a short wait
		}
		return yesUnless(err, holdfast.ErrBusy)
	case isLive:
		return answer{Yes: a.lease.Context().Err() == nil}, nil
	case isHolder:
		entry, err := a.locks.Inspect(ctx, a.Name)
		return answer{Yes: len(entry.Holders) == 1 && entry.Holders[0].Fence == a.lease.Fence()}, err
	case unlock:
		return yesUnless(a.lease.Unlock(ctx), holdfast.ErrLost)
	case stamp:
		return yesUnless(a.guard.Stamp(a.uncancelled(), a.dataKey()), fence.ErrStale)
	case writeGuarded:
		return yesUnless(a.guard.Write(a.uncancelled(), a.dataKey(), func(tx redis.Cmdable) error {
			return tx.Set(ctx, a.dataKey(), s.Value, 0).Err()
		}), fence.ErrStale)
	case countInMutex:
		return a.count(func(add func(context.Context) error) error {
			a.mutex.Lock()
			defer a.mutex.Unlock()
			return add(ctx)
		})
	case countInHoldfast:
		return a.count(func(add func(context.Context) error) error { return a.locks.Do(ctx, a.Name, add) })
	default:
		return answer{}, fmt.Errorf("unknown verb %d", s.Verb)
	}
}

// uncancelled carries the lease but not its end, like code that was paused just
// after it had checked. Only the guard can stop it.
func (a *actor) uncancelled() context.Context { return context.WithoutCancel(a.lease.Context()) }

// count adds one to the data by a read and a write, over and over.
func (a *actor) count(locked func(func(context.Context) error) error) (counted answer, err error) {
	const rounds, limit = 50, 2 * time.Second
	for end := time.Now().Add(limit); err == nil && counted.Count < rounds && time.Now().Before(end); counted.Count++ {
		err = locked(func(ctx context.Context) error {
			n, err := a.rdb.Get(ctx, a.dataKey()).Int()
			if err != nil {
				return err
			}
			time.Sleep(time.Millisecond) // the work
			return a.rdb.Set(ctx, a.dataKey(), n+1, 0).Err()
		})
	}
	return counted, err
}

func yesUnless(err, refusal error) (answer, error) {
	if errors.Is(err, refusal) {
		return answer{}, nil
	}
	return answer{Yes: err == nil}, err
}
