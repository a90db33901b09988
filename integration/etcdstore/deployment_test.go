package etcdstore_test

import (
	"io"
	"net/http"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/namespace"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/etcdstore"
	"github.com/holdfast-lock/holdfast/integration/recipetest"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/internal/drivers/consensusurl"
	"github.com/holdfast-lock/holdfast/store"
	"github.com/holdfast-lock/holdfast/storeurl"
)

// loggedIn returns a store that logs in at its first call.
func loggedIn(t *testing.T, addrs ...string) store.Store {
	parsed, err := consensusurl.ParseEtcd("etcd://" + testserver.Login + addrs[0])
	require.NoError(t, err)
	s, disconnect, err := parsed.Store(addrs...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = disconnect() })
	return s
}

func TestAMajorityIsEnough(t *testing.T) {
	t.Parallel()
	cluster, members := recipetest.Cluster{Election: time.Second, Open: loggedIn}, testserver.EtcdCluster(t, 3)
	members[0].RequirePassword(etcdstore.DefaultPrefix)
	for _, m := range members {
		cluster.Members = append(cluster.Members, recipetest.Member{Process: m.Process, Addr: m.Addr, Leads: m.Leads, Serving: m.Serving})
	}
	cluster.Run(t)
}

func TestFencesRiseThroughALossOfData(t *testing.T) {
	t.Parallel()
	etcd := testserver.Etcd(t)
	etcd.RequirePassword(etcdstore.DefaultPrefix)
	open := func() store.Store { return loggedIn(t, etcd.Addr) }
	t.Run("snapshot restored", func(t *testing.T) { recipetest.FencesRiseThrough(t, open, etcd.Backup) })
	t.Run("keys deleted", func(t *testing.T) {
		recipetest.FencesRiseThrough(t, open, func() func() { return func() { etcd.Ctl("del", "--prefix", etcdstore.DefaultPrefix) } })
	})
	t.Run("a holder hears at once", func(t *testing.T) { recipetest.HolderHearsAtOnce(t, open(), etcd.Backup()) })
	t.Run("a released key comes back", func(t *testing.T) {
		client, name := recipetest.Client(t, open(), holdfast.TTL(5*time.Second)), recipetest.Name()
		first := recipetest.Lock(t, client, name)
		restore := etcd.Backup()
		require.NoError(t, first.Unlock(t.Context()))
		restore()
		require.Greater(t, recipetest.Lock(t, client, name).Fence(), first.Fence())
	})
	// This comes last, since the users go with the data.
	t.Run("data gone", func(t *testing.T) { recipetest.FencesRiseThrough(t, open, func() func() { return etcd.RestartEmpty }) })
}

func TestUpgradeKeepsFencesInOrder(t *testing.T) {
	t.Parallel()
	etcd := testserver.Etcd(t)
	recipetest.UpgradeKeepsFencesInOrder(t, "etcd://"+etcd.Addr, func() store.Store { return etcdstore.New(dial(t, etcd.Addr)) }, func() func() {
		etcd.Ctl("put", "holdfast/%offset", "0")
		return func() { etcd.Ctl("del", "holdfast/%offset") }
	})
}

func TestOneLoginServesUntilItIsRefused(t *testing.T) {
	t.Parallel()
	etcd := testserver.Etcd(t)
	etcd.RequirePassword(etcdstore.DefaultPrefix)
	ttl := holdfast.TTL(6 * time.Second)
	own := connect(t, clientv3.Config{Endpoints: []string{etcd.Addr}, Username: testserver.User, Password: testserver.Password})
	before := logins(t, etcd)
	byURL, err := storeurl.Open(t.Context(), "etcd://"+testserver.Login+etcd.Addr, ttl)
	require.NoError(t, err)
	defer byURL.Close()
	clients := []*holdfast.Client{byURL, recipetest.Client(t, etcdstore.New(own), ttl)}
	held := []*holdfast.Lease{recipetest.Lock(t, clients[0], "0"), recipetest.Lock(t, clients[1], "1")}
	takeTurns := func() {
		for i := range 10 {
			lease := recipetest.Lock(t, clients[i%2], "turns")
			waiter := recipetest.Enqueue(t, clients[1-i%2], "turns")
			recipetest.AwaitLine(t, clients[0], "turns", 1, 1)
			require.NoError(t, lease.Unlock(t.Context()))
			recipetest.Pass(t, waiter)
		}
		for _, lease := range held {
			recipetest.AwaitRenewal(t, lease)
		}
	}
	takeTurns()
	require.Equal(t, before+2, logins(t, etcd))
	// Setting a password ends the user's tokens, as their age would.
	etcd.Ctl("user", "passwd", testserver.User, "--interactive=false")
	takeTurns()
	require.Equal(t, before+5, logins(t, etcd), "one more for each client, and etcdctl's")
	_, err = own.Get(t.Context(), etcdstore.DefaultPrefix)
	require.NoError(t, err, "the caller's own use of its client")
	for _, lease := range held {
		require.NoError(t, lease.Unlock(t.Context()))
	}
	for _, restart := range []func(){etcd.Restart, etcd.Backup()} {
		restart()
		for _, client := range clients {
			require.NoError(t, recipetest.Lock(t, client, "turns").Unlock(t.Context()))
		}
	}
}

// logins is the server's count of those that succeeded.
func logins(t *testing.T, etcd *testserver.EtcdServer) int {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	reply, err := client.Get("http://" + etcd.Addr + "/metrics")
	require.NoError(t, err)
	defer reply.Body.Close()
	metrics, err := io.ReadAll(reply.Body)
	require.NoError(t, err)
	found := regexp.MustCompile(`grpc_server_handled_total\{grpc_code="OK",grpc_method="Authenticate".* (\d+)`).FindSubmatch(metrics)
	require.NotNil(t, found)
	count, err := strconv.Atoi(string(found[1]))
	require.NoError(t, err)
	return count
}

func (s server) namespaceIsKept(t *testing.T) {
	client, name := s.dial(t, s.Addr), recipetest.Name()
	client.KV = namespace.NewKV(client.KV, etcdstore.DefaultPrefix+name+"-")
	recipetest.Lock(t, recipetest.Client(t, etcdstore.New(client)), "x")
	require.Len(t, s.Leftovers(t, name+"-holdfast/x/"), 1)
}
