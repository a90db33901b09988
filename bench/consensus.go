package main

import (
	"context"
	"io"
	"log"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.uber.org/zap"

	"github.com/holdfast-lock/holdfast/etcdstore"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/store"
	"github.com/holdfast-lock/holdfast/zkstore"
)

// Both servers sync every write to disk, as they do by default.
var consensusLoads = []lockLoad{
	{name: "1 goroutine, distinct names", clients: 1, goroutines: 1, goal: 0.9},
	{name: "64 goroutines, distinct names", clients: 1, goroutines: 64, goal: 2},
	{name: "4 clients x 12 goroutines, one name", clients: 4, goroutines: 12, names: 1, goal: 10},
}

func (s *session) etcdLoads() {
	addr := testserver.EtcdCluster(s, 1)[0].Addr
	for _, load := range consensusLoads {
		s.compareLocks(load, s.etcdLibraries(addr, load.names > 0)...)
	}
	s.etcdPasswordLoads(addr)
}

// etcdLibraries returns holdfast and its peer. Mutexes on one session share a key and would not
// exclude each other, so goroutines that contend each have a session, which is made beforehand.
func (s *session) etcdLibraries(addr string, contended bool) []library {
	config := clientv3.Config{Endpoints: []string{addr}}
	mutex := library{name: "concurrency.Mutex", peer: true, connect: func(goroutines int) locker {
		client, sessions := s.dialEtcd(config), make(chan *concurrency.Session, goroutines)
		open := func() *concurrency.Session {
			session, err := concurrency.NewSession(client)
			s.check(err)
			return session
		}
		for range goroutines {
			sessions <- open()
		}
		only := open()
		return locker{
			lock: func(ctx context.Context, name string) (func(context.Context) error, error) {
				if !contended {
					mutex := concurrency.NewMutex(only, name)
					return mutex.Unlock, mutex.Lock(ctx)
				}
				session := <-sessions
				mutex := concurrency.NewMutex(session, name)
				return func(ctx context.Context) error {
					defer func() { sessions <- session }()
					return mutex.Unlock(ctx)
				}, mutex.Lock(ctx)
			},
			close: func() { _ = client.Close() },
		}
	}}
	return []library{s.etcdLibrary("holdfast", config), mutex}
}

// etcdPasswordLoads compares holdfast on a server that checks a password with holdfast on the open one.
func (s *session) etcdPasswordLoads(open string) {
	guarded := testserver.EtcdCluster(s, 1)[0]
	guarded.RequirePassword(etcdstore.DefaultPrefix)
	with := s.etcdLibrary("holdfast", clientv3.Config{Endpoints: []string{guarded.Addr}, Username: testserver.User, Password: testserver.Password})
	without := s.etcdLibrary("holdfast with no password", clientv3.Config{Endpoints: []string{open}})
	without.peer = true
	// With one goroutine in each client, every grant follows a wait on the server.
	for _, load := range append(slices.Clone(consensusLoads), lockLoad{name: "4 clients x 1 goroutine, one name", clients: 4, goroutines: 1, names: 1}) {
		load.name, load.goal = "password, "+load.name, 0.9
		s.compareLocks(load, with, without)
	}
}

func (s *session) dialEtcd(config clientv3.Config) *clientv3.Client {
	config.Logger = zap.NewNop()
	client, err := clientv3.New(config)
	s.check(err)
	return client
}

func (s *session) etcdLibrary(name string, config clientv3.Config) library {
	return holdfastLibrary(name, func() (store.Store, func()) {
		client := s.dialEtcd(config)
		return etcdstore.New(client), func() { _ = client.Close() }
	})
}

func (s *session) zooKeeperLoads() {
	libraries := s.zooKeeperLibraries(s.zooKeeper())
	for _, load := range consensusLoads {
		s.compareLocks(load, libraries...)
	}
}

func (s *session) zooKeeper() (addr string) {
	return testserver.ZooKeeper(s, "preAllocSize=65536", "maxClientCnxns=0").Addr
}

// zooKeeperLibraries returns holdfast and its peer.
func (s *session) zooKeeperLibraries(addr string) []library {
	ours := holdfastLibrary("holdfast", func() (store.Store, func()) { return zkstore.New([]string{addr}), func() {} })
	lock := library{name: "go-zookeeper Lock", peer: true, connect: func(int) locker {
		conn, _, err := zk.Connect([]string{addr}, 30*time.Second, zk.WithLogger(log.New(io.Discard, "", 0)))
		s.check(err)
		return locker{
			lock: func(_ context.Context, name string) (func(context.Context) error, error) {
				lock := zk.NewLock(conn, "/peer/"+name, zk.WorldACL(zk.PermAll))
				return func(context.Context) error { return lock.Unlock() }, lock.Lock()
			},
			close: conn.Close,
		}
	}}
	return []library{ours, lock}
}
