package zkstore_test

import (
	"context"
	"errors"
	"io"
	"log"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/integration/faultproxy"
	"github.com/holdfast-lock/holdfast/integration/recipetest"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/store"
	"github.com/holdfast-lock/holdfast/store/storetest"
	"github.com/holdfast-lock/holdfast/zkstore"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// server is a running ZooKeeper, and a client of its own for looking at it.
type server struct {
	recipetest.Deployment
	admin *zk.Conn
	// defaults are those of its clients.
	defaults []holdfast.Option
}

// open is a root that needs no password, for the other libraries.
const open = "/open"

var (
	login    = zkstore.Digest(testserver.User, testserver.Password)
	openRoot = zkstore.Root(open)
)

func connect(t *testing.T, addr string) *zk.Conn {
	conn, _, err := zk.Connect([]string{addr}, 40*time.Second, zk.WithLogger(log.New(io.Discard, "", 0)))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}

// start closes the default root to all but one user, who has only the rights that locks need.
func start(t *testing.T, settings ...string) server {
	zookeeper := testserver.ZooKeeper(t, settings...)
	zookeeper.RequirePassword(zkstore.DefaultRoot)
	addr, admin := zookeeper.Addr, zookeeper.Admin()
	_, err := admin.SetACL("/", zk.WorldACL(zk.PermAll), -1) // for the tests that make roots of their own
	require.NoError(t, err)
	return server{admin: admin, Deployment: recipetest.Deployment{
		Addr: addr,
		Open: func(_ *testing.T, addr string) store.Store { return zkstore.New([]string{addr}, login) },
		Leftovers: func(t *testing.T, marker string) (nodes []string) {
			names, _, err := admin.Children(zkstore.DefaultRoot)
			require.True(t, err == nil || errors.Is(err, zk.ErrNoNode), "%v", err)
			for _, name := range names {
				if strings.Contains(name, marker) {
					nodes = append(nodes, name)
				}
			}
			return nodes
		},
	}}
}

// client logs in, unless it is given options.
func (s server) client(t *testing.T, options ...zkstore.Option) *holdfast.Client {
	if len(options) == 0 {
		options = append(options, login)
	}
	return recipetest.Client(t, zkstore.New([]string{s.Addr}, options...), s.defaults...)
}

func TestOnOneServer(t *testing.T) {
	s := start(t, "extendedTypesEnabled=true", "-Dznode.container.checkIntervalMs=2000")
	t.Run("storetest", func(t *testing.T) { storetest.Run(t, s.Harness()) })
	recipetest.Together(t, map[string]func(*testing.T){
		"recipe":                    s.Run,
		"RootIsSharedByUsers":       s.rootIsSharedByUsers,
		"ReadingChangesNothing":     s.readingChangesNothing,
		"StoredFormat":              s.storedFormat,
		"PathsThatZooKeeperRefuses": s.pathsThatZooKeeperRefuses,
		"DigestKeepsOthersOut":      s.digestKeepsOthersOut,
		"DeadHoldersDirectoryGoes":  s.deadHoldersDirectoryGoes,
	})
	recipetest.Together(t, map[string]func(*testing.T){"Curator": s.curator, "Kazoo": s.kazoo, "GoZooKeeper": s.goZooKeeper})
}

// longestTTL is what a session of 3 s covers.
const longestTTL = 2 * time.Second

// TestOnAPlainServer has no TTL nodes, sweeps containers once a minute, and
// grants sessions of 3 s only.
func TestOnAPlainServer(t *testing.T) {
	t.Parallel()
	s := start(t, "tickTime=100", "minSessionTimeout=3000", "maxSessionTimeout=3000")
	s.defaults = []holdfast.Option{holdfast.TTL(longestTTL)}
	recipetest.Together(t, map[string]func(*testing.T){
		"TrustEndsWithinTheGrantedTimeout": s.trustEndsWithinTheGrantedTimeout,
		"LongTTLIsShortened":               s.longTTLIsShortened,
		"RaisedTTLIsVisible":               s.raisedTTLIsVisible,
		"AtLeastNamesTheSetting":           s.atLeastNamesTheSetting,
		"OnlyOwnDirectoriesGo":             s.onlyOwnDirectoriesGo,
	})
}

func (s server) curator(t *testing.T) {
	curator := recipetest.Start(t, testserver.Java(t, "libcurator-recipes-java and default-jdk-headless", "curator-recipes.jar", "testdata/Contender.java", s.Addr))
	const root = open + "/"
	mutex, readWrite := s.client(t, openRoot), s.client(t, openRoot, zkstore.Interop(zkstore.CuratorReadWrite))
	recipetest.ExcludeEachOther(t, mutex, curator.Outsider("mutex", root))
	recipetest.ExcludeEachOther(t, mutex, curator.Outsider("mutex", root), holdfast.Shared())
	readAndWrite(t, readWrite, curator.Outsider("read", root), curator.Outsider("write", root))
}

func (s server) kazoo(t *testing.T) {
	python := testserver.Find(t, "python3-kazoo", "/usr/bin/python3")
	if exec.Command(python, "-c", "import kazoo").Run() != nil {
		testserver.Missing(t, "kazoo", "python3-kazoo")
	}
	kazoo := recipetest.Start(t, exec.Command(python, "testdata/contender.py", s.Addr))
	const root = open + "/"
	client := s.client(t, openRoot, zkstore.Interop(zkstore.Kazoo))
	recipetest.ExcludeEachOther(t, client, kazoo.Outsider("lock", root))
	readAndWrite(t, client, kazoo.Outsider("read", root), kazoo.Outsider("write", root))
}

func readAndWrite(t *testing.T, client *holdfast.Client, reader, writer recipetest.Outsider) {
	recipetest.ExcludeEachOther(t, client, writer)
	recipetest.ExcludeEachOther(t, client, writer, holdfast.Shared())
	recipetest.ExcludeEachOther(t, client, reader)

	name := recipetest.Name()
	recipetest.Lock(t, client, name, holdfast.Shared())
	recipetest.Receive(t, reader.Lock(name), "the outsider to read beside holdfast")
	recipetest.Lock(t, client, name, holdfast.Shared())
	reader.Unlock()
}

func (s server) goZooKeeper(t *testing.T) {
	var lock *zk.Lock
	recipetest.ExcludeEachOther(t, s.client(t, openRoot), recipetest.Outsider{
		Lock: func(name string) <-chan struct{} {
			lock = zk.NewLock(s.admin, open+"/"+name, zk.WorldACL(zk.PermAll))
			held := make(chan struct{})
			go func() {
				if lock.Lock() == nil {
					close(held)
				}
			}()
			return held
		},
		Unlock: func() { require.NoError(t, lock.Unlock()) },
	})
}

func (s server) storedFormat(t *testing.T) {
	client := s.client(t, zkstore.Root("/format/of/locks/"))
	lease := recipetest.Lock(t, client, "a/100%\U0001F512", holdfast.Label("x"), holdfast.Limit(2), holdfast.AtLeast(time.Minute))
	const dir = "/format/of/locks/a%2F100%25%F0%9F%94%92"
	names, _, err := s.admin.Children(dir)
	require.NoError(t, err)
	slices.Sort(names)
	require.Regexp(t, `^holdfast-[0-9a-f]{32}-2-keep60100-lock-0{10} holdfast-[0-9a-f]{32}-2-lock-0{10}$`, strings.Join(names, " "))
	data, stat, err := s.admin.Get(dir + "/" + names[1])
	require.NoError(t, err)
	require.Regexp(t, `^\{"holdfast":"[0-9a-f]{32}","limit":2,"host":".+","pid":\d+,"label":"x","offset":\d{16}\}$`, string(data))
	offsets, _, err := s.admin.Children("/format/of/locks/%offset")
	require.NoError(t, err)
	require.Equal(t, []string{strconv.FormatInt(lease.Fence()-stat.Czxid*32, 10)}, offsets)
}

func (s server) pathsThatZooKeeperRefuses(t *testing.T) {
	client := s.client(t, zkstore.Root("/"))
	for _, name := range []string{".", "..", "...", "/", "zookeeper", "%stamp", "%offset", "\u007f\u009f\ue000\uf8ff\ufff0\ufffd\uffff\U0010ffff"} {
		lease := recipetest.Lock(t, client, name)
		var listed []string
		for entry, err := range client.List(t.Context(), name) {
			require.NoError(t, err)
			listed = append(listed, entry.Name)
		}
		require.Equal(t, []string{name}, listed)
		require.NoError(t, lease.Unlock(t.Context()))
	}
}

func (s server) digestKeepsOthersOut(t *testing.T) {
	root, proxy := zkstore.Root("/private"), faultproxy.Start(t, s.Addr)
	owner := recipetest.Client(t, zkstore.New([]string{proxy.Addr}, root, zkstore.Digest("app", "hunter2")))
	lease := recipetest.Lock(t, owner, "x")
	for _, stranger := range []*holdfast.Client{s.client(t, root), s.client(t, root, zkstore.Digest("app", "hunter3"))} {
		_, err := stranger.Lock(recipetest.Context(t), "x")
		require.ErrorIs(t, err, zk.ErrNoAuth)
		require.NotErrorIs(t, err, holdfast.ErrUnavailable)
	}
	proxy.Cut()
	require.NoError(t, lease.Unlock(t.Context()), "a new connection must authenticate too")
}

func (s server) deadHoldersDirectoryGoes(t *testing.T) {
	proxy, name := faultproxy.Start(t, s.Addr), recipetest.Name()
	recipetest.Lock(t, recipetest.Client(t, s.Open(t, proxy.Addr)), name, holdfast.TTL(2*time.Second))
	proxy.Refuse()
	defer proxy.Heal()
	testserver.Await(t, "the server's sweep", func() error {
		if len(s.Leftovers(t, name)) > 0 {
			return errors.New("the directory is still there")
		}
		return nil
	})
}

func (s server) trustEndsWithinTheGrantedTimeout(t *testing.T) {
	proxy, name := faultproxy.Start(t, s.Addr), recipetest.Name()
	lease := recipetest.Lock(t, recipetest.Client(t, s.Open(t, proxy.Addr)), name, holdfast.TTL(longestTTL))
	proxy.Freeze()
	defer proxy.Heal()
	recipetest.Lock(t, s.client(t), name)
	require.ErrorIs(t, context.Cause(lease.Context()), holdfast.ErrLost)
}

func (s server) longTTLIsShortened(t *testing.T) {
	client := recipetest.Client(t, s.Open(t, s.Addr))
	leases := []*holdfast.Lease{
		recipetest.Lock(t, client, recipetest.Name()),
		recipetest.Lock(t, client, recipetest.Name(), holdfast.TTL(365*24*time.Hour)),
		recipetest.Lock(t, client, recipetest.Name(), holdfast.AtMost(time.Minute)),
	}
	for range 5 {
		for _, lease := range leases {
			require.Less(t, time.Until(lease.Until()), longestTTL)
			recipetest.AwaitRenewal(t, lease)
		}
	}
}

func (s server) raisedTTLIsVisible(t *testing.T) {
	before := time.Now()
	lease := recipetest.Lock(t, s.client(t), recipetest.Name(), holdfast.TTL(300*time.Millisecond))
	require.WithinRange(t, lease.Until(), before.Add(1500*time.Millisecond), time.Now().Add(3*time.Second))
}

func (s server) atLeastNamesTheSetting(t *testing.T) {
	client, name := s.client(t), recipetest.Name()
	_, err := client.Lock(recipetest.Context(t), name, holdfast.AtLeast(time.Minute))
	require.ErrorIs(t, err, holdfast.ErrUnsupported)
	require.ErrorContains(t, err, "extendedTypesEnabled")
	require.NoError(t, client.Close())
	require.Empty(t, s.Leftovers(t, name))
}

func (s server) onlyOwnDirectoriesGo(t *testing.T) {
	a, b, own, foreign := s.client(t), s.client(t), recipetest.Name(), recipetest.Name()
	lease := recipetest.Lock(t, a, own)
	granted := recipetest.Enqueue(t, b, own)
	recipetest.AwaitLine(t, a, own, 1, 1)
	require.NoError(t, lease.Unlock(t.Context()))
	recipetest.Pass(t, granted)
	require.Empty(t, s.Leftovers(t, own))

	_, err := s.admin.Create(zkstore.DefaultRoot+"/"+foreign, nil, 0, zk.WorldACL(zk.PermAll))
	require.NoError(t, err)
	require.NoError(t, recipetest.Lock(t, a, foreign).Unlock(t.Context()))
	require.Len(t, s.Leftovers(t, foreign), 1)
}

func TestBadArgumentsAreNamed(t *testing.T) {
	servers := []string{testserver.Address(testserver.FreePort(t))}
	for want, stores := range map[string][]store.Store{
		"no host": {zkstore.New(nil)},
		"host 2": {
			zkstore.New(append(servers, "")), zkstore.New(append(servers, "::1")),
			zkstore.New(append(servers, servers[0]+"/chroot")), zkstore.New(append(servers, "127.0.0.1:0")),
		},
		"layout":        {zkstore.New(servers, zkstore.Interop(7))},
		"option is nil": {zkstore.New(servers, nil)},
		"root": {
			zkstore.New(servers, zkstore.Root("")), zkstore.New(servers, zkstore.Root("locks")), zkstore.New(servers, zkstore.Root("/a//b")),
			zkstore.New(servers, zkstore.Root("/a/..")), zkstore.New(servers, zkstore.Root("/zookeeper/a")), zkstore.New(servers, zkstore.Root("/\x00")),
		},
	} {
		for _, s := range stores {
			_, err := recipetest.Client(t, s).TryLock(recipetest.Context(t), "x")
			require.ErrorContains(t, err, want)
			require.ErrorIs(t, err, holdfast.ErrInvalid)
			require.NotErrorIs(t, err, holdfast.ErrUnavailable)
		}
	}
}
