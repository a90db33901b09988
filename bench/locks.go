package main

import (
	"context"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/store"
)

// locker is one client of a lock library.
type locker struct {
	lock func(ctx context.Context, name string) (unlock func(context.Context) error, err error)
	// update, if set, locks key, reads it, writes what change returns, and unlocks.
	update func(ctx context.Context, key string, change func([]byte) []byte) error
	close  func()
}

// library makes clients. goroutines is how many will share one.
type library struct {
	name    string
	peer    bool
	connect func(goroutines int) locker
	goal    float64 // as in contender
}

// holdfastLibrary is holdfast on the stores that open returns, each with a
// function that closes its connections.
func holdfastLibrary(name string, open func() (store.Store, func()), options ...holdfast.Option) library {
	return library{name: name, connect: func(int) locker {
		s, disconnect := open()
		return holdfastLocker(holdfast.New(s, options...), disconnect)
	}}
}

func holdfastLocker(client *holdfast.Client, disconnect func()) locker {
	return locker{
		lock: func(ctx context.Context, name string) (func(context.Context) error, error) {
			lease, err := client.Lock(ctx, name)
			return lease.Unlock, err
		},
		close: func() {
			_ = client.Close() // nothing is held
			disconnect()
		},
	}
}

// lockLoad is goroutines that lock and unlock as fast as they can.
type lockLoad struct {
	name                string
	clients, goroutines int // goroutines is per client
	// names is how many names are contended for; zero gives each goroutine its own.
	names int
	// fresh gives each cycle a name that is new, as the id of an order is.
	fresh bool
	// prefix starts every name.
	prefix string
	hold   time.Duration
	// valueSize, if set, makes each cycle the whole job: it also reads and writes a value of that size.
	valueSize      int
	goal, waitGoal float64
}

// compareLocks runs load on each library. The waits are those of the lock call, or
// of the whole job.
func (s *session) compareLocks(load lockLoad, libraries ...library) []result {
	r := row{name: load.name, workers: load.clients * load.goroutines, goal: load.goal, waitGoal: load.waitGoal}
	for i, lib := range libraries {
		names := make([]string, max(load.names, r.workers))
		for j := range names {
			names[j] = load.prefix + "bench-" + strconv.Itoa(load.valueSize) + "-" + strconv.Itoa(i) + "-" + strconv.Itoa(j)
		}
		r.contenders = append(r.contenders, contender{name: lib.name, peer: lib.peer, goal: lib.goal, start: func() (operation, func()) {
			return load.start(lib, names)
		}})
	}
	return s.compare(r)
}

func (load lockLoad) start(lib library, names []string) (operation, func()) {
	clients := make([]locker, load.clients)
	for i := range clients {
		clients[i] = lib.connect(load.goroutines)
	}
	change := func(value []byte) []byte {
		if len(value) != load.valueSize {
			return make([]byte, load.valueSize)
		}
		value[0]++
		return value
	}
	cycle := func(ctx context.Context, worker int) (time.Duration, error) {
		name := names[worker]
		if load.names > 0 {
			name = names[rand.IntN(load.names)]
		} else if load.fresh {
			name = load.prefix + strconv.FormatUint(rand.Uint64(), 36)
		}
		if load.valueSize > 0 {
			return 0, clients[worker%len(clients)].update(ctx, name, change)
		}
		began := time.Now()
		unlock, err := clients[worker%len(clients)].lock(ctx, name)
		if err != nil {
			return 0, err
		}
		waited := time.Since(began)
		time.Sleep(load.hold)
		return waited, unlock(ctx)
	}
	return cycle, func() {
		for _, client := range clients {
			client.close()
		}
	}
}
