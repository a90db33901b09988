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
	lock  func(ctx context.Context, name string) (unlock func(context.Context) error, err error)
	close func()
}

// library makes clients. goroutines is how many will share one.
type library struct {
	name    string
	peer    bool
	connect func(goroutines int) locker
}

// holdfastLibrary is holdfast on the stores that open returns, each with a
// function that closes its connections.
func holdfastLibrary(name string, open func() (store.Store, func()), options ...holdfast.Option) library {
	return library{name: name, connect: func(int) locker {
		s, disconnect := open()
		client := holdfast.New(s, options...)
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
	}}
}

// lockLoad is goroutines that lock and unlock as fast as they can.
type lockLoad struct {
	name                string
	clients, goroutines int // goroutines is per client
	// names is how many names are contended for; zero gives each goroutine its own.
	names int
	// prefix starts every name.
	prefix string
	hold   time.Duration
	// background locks with a context that cannot end.
	background     bool
	goal, waitGoal float64
}

// compareLocks runs load on each library. The waits are those of the lock call.
func (s *session) compareLocks(load lockLoad, libraries ...library) []result {
	r := row{name: load.name, workers: load.clients * load.goroutines, goal: load.goal, waitGoal: load.waitGoal}
	for i, lib := range libraries {
		names := make([]string, max(load.names, r.workers))
		for j := range names {
			names[j] = load.prefix + "bench-" + strconv.Itoa(i) + "-" + strconv.Itoa(j)
		}
		r.contenders = append(r.contenders, contender{lib.name, lib.peer, func() (operation, func()) { return load.start(lib, names) }})
	}
	return s.compare(r)
}

func (load lockLoad) start(lib library, names []string) (operation, func()) {
	clients := make([]locker, load.clients)
	for i := range clients {
		clients[i] = lib.connect(load.goroutines)
	}
	cycle := func(ctx context.Context, worker int) (time.Duration, error) {
		name := names[worker]
		if load.names > 0 {
			name = names[rand.IntN(load.names)]
		}
		if load.background {
			ctx = context.Background()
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
