package zkstore_test

import (
	"fmt"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/integration/faultproxy"
	"github.com/holdfast-lock/holdfast/integration/recipetest"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/store"
	"github.com/holdfast-lock/holdfast/zkstore"
)

func TestOnAnEnsemble(t *testing.T) {
	t.Parallel()
	servers := testserver.ZooKeeperEnsemble(t, 3)
	servers[0].RequirePassword(zkstore.DefaultRoot)
	cluster := recipetest.Cluster{Election: 10 * time.Second, Open: func(_ *testing.T, addrs ...string) store.Store { return zkstore.New(addrs, login) }}
	var addrs []string
	for _, s := range servers {
		cluster.Members = append(cluster.Members, recipetest.Member{Process: s.Process, Addr: s.Addr, Leads: s.Leads, Serving: s.Serving})
		addrs = append(addrs, s.Addr)
	}
	cluster.Run(t)

	t.Run("FencesRiseThroughAnElectionAndARestore", func(t *testing.T) {
		cluster.Find(t, true)
		recipetest.FencesRiseThrough(t, func() store.Store { return zkstore.New(addrs, login) }, func() func() {
			restore := testserver.BackupZooKeeper(t, servers...)
			cluster.Find(t, true).Restart()
			cluster.Find(t, true)
			return restore
		})
	})
}

func TestFencesRiseThroughALossOfData(t *testing.T) {
	t.Parallel()
	zookeeper := testserver.ZooKeeper(t, "maxSessionTimeout=600000")
	zookeeper.RequirePassword(zkstore.DefaultRoot, "/upgraded")
	empty := testserver.BackupZooKeeper(t, zookeeper)
	open := func() store.Store { return zkstore.New([]string{zookeeper.Addr}, login) }
	for name, prepare := range map[string]func() func(){
		"backup restored": func() func() { return testserver.BackupZooKeeper(t, zookeeper) },
		"data gone":       func() func() { return empty },
		"root deleted": func() func() {
			return func() {
				deleteAll(t, zookeeper.Admin(), zkstore.DefaultRoot)
				zookeeper.RequirePassword(zkstore.DefaultRoot)
			}
		},
	} {
		t.Run(name, func(t *testing.T) { recipetest.FencesRiseThrough(t, open, prepare) })
	}

	t.Run("a holder hears at once", func(t *testing.T) { recipetest.HolderHearsAtOnce(t, open(), empty) })

	t.Run("upgrade", func(t *testing.T) {
		admin := zookeeper.Admin()
		recipetest.UpgradeKeepsFencesInOrder(t, "zk://"+testserver.Login+zookeeper.Addr+"/upgraded", func() store.Store {
			return zkstore.New([]string{zookeeper.Addr}, zkstore.Root("/upgraded"), login)
		}, func() func() {
			for _, node := range []string{"/upgraded/%offset", "/upgraded/%offset/0"} {
				_, err := admin.Create(node, nil, zk.FlagPersistent, zk.WorldACL(zk.PermAll))
				require.NoError(t, err)
			}
			return func() { require.NoError(t, admin.Delete("/upgraded/%offset/0", -1)) }
		})
	})
}

func deleteAll(t *testing.T, admin *zk.Conn, node string) {
	children, _, err := admin.Children(node)
	require.NoError(t, err)
	for _, child := range children {
		deleteAll(t, admin, path.Join(node, child))
	}
	require.NoError(t, admin.Delete(node, -1))
}

// The paths of these locks add up to far more than fits in one transaction, which
// is where the end of a session lists them.
func TestServerOutlivesTheDeathOfAClientWithManyLocks(t *testing.T) {
	t.Parallel()
	zookeeper := testserver.ZooKeeper(t)
	proxy := faultproxy.Start(t, zookeeper.Addr)
	client := recipetest.Client(t, zkstore.New([]string{proxy.Addr}), holdfast.TTL(10*time.Second))
	name := func(i int) string { return fmt.Sprint(i, strings.Repeat("/", 500)) }
	const locks = 1600
	var locking errgroup.Group
	locking.SetLimit(64)
	for i := range locks {
		locking.Go(func() error {
			_, err := client.Lock(t.Context(), name(i))
			return err
		})
	}
	require.NoError(t, locking.Wait())
	admin, bytes := connect(t, zookeeper.Addr), map[int64]int{}
	for i := range locks {
		dir := zkstore.DefaultRoot + "/" + strings.ReplaceAll(name(i), "/", "%2F")
		children, _, err := admin.Children(dir)
		require.NoError(t, err)
		require.Len(t, children, 1)
		node := dir + "/" + children[0]
		_, stat, err := admin.Exists(node)
		require.NoError(t, err)
		bytes[stat.EphemeralOwner] += len(node)
		require.Less(t, bytes[stat.EphemeralOwner], 512<<10, "the paths of one session")
	}
	proxy.Refuse()

	rival := func() *holdfast.Client { return recipetest.Client(t, zkstore.New([]string{zookeeper.Addr})) }
	recipetest.Lock(t, rival(), name(locks-1))
	zookeeper.Restart()
	recipetest.Lock(t, rival(), name(0))
}

// Such a server grants sessions of at most 20 s, which is less than the default TTL.
func TestTheDefaultTTLWorksWithShortTicks(t *testing.T) {
	t.Parallel()
	s := start(t, "tickTime=1000")
	lease := recipetest.Lock(t, s.client(t), "x")
	require.Less(t, time.Until(lease.Until()), 20*time.Second)
	recipetest.AwaitRenewal(t, lease)
	recipetest.RequireBusy(t, s.client(t), "x")
}

func TestFullServerIsWaitedFor(t *testing.T) {
	t.Parallel()
	addr := testserver.ZooKeeper(t, "maxClientCnxns=1").Addr
	first, second := recipetest.Client(t, zkstore.New([]string{addr})), recipetest.Client(t, zkstore.New([]string{addr}))
	recipetest.Lock(t, first, "x")
	_, err := second.TryLock(t.Context(), "y")
	require.ErrorIs(t, err, holdfast.ErrUnavailable)
	require.ErrorContains(t, err, "maxClientCnxns")
	granted := recipetest.Enqueue(t, second, "y")
	require.NoError(t, first.Close())
	recipetest.Pass(t, granted)
}

// rootIsSharedByUsers has a root that two users may change, and anybody may read.
func (s server) rootIsSharedByUsers(t *testing.T) {
	acl := append(zk.WorldACL(zk.PermRead), append(zk.DigestACL(zk.PermAll, "a", "a"), zk.DigestACL(zk.PermAll, "b", "b")...)...)
	_, err := s.admin.Create("/team", nil, zk.FlagPersistent, acl)
	require.NoError(t, err)
	root := zkstore.Root("/team")
	recipetest.Lock(t, s.client(t, root, zkstore.Digest("a", "a"), zkstore.ACL(acl...)), "kept", holdfast.AtLeast(time.Hour))
	recipetest.Lock(t, s.client(t, root, zkstore.Digest("b", "b")), "private")
	recipetest.Lock(t, s.client(t, root, zkstore.Digest("a", "a")), "other")

	reader := s.client(t, root)
	require.InDelta(t, time.Hour, recipetest.AwaitLine(t, reader, "kept", 1, 0).Holders[0].Left, float64(recipetest.Patience))
}

func (s server) readingChangesNothing(t *testing.T) {
	reader := s.client(t, zkstore.Root("/unused"))
	_, err := reader.Inspect(t.Context(), "x")
	require.NoError(t, err)
	for _, err := range reader.List(t.Context(), "") {
		require.NoError(t, err)
	}
	exists, _, err := s.admin.Exists("/unused")
	require.NoError(t, err)
	require.False(t, exists)
}
