package faultrun

import (
	"errors"
	"math/rand/v2"
	"strings"

	"github.com/holdfast-lock/holdfast/etcdstore"
	"github.com/holdfast-lock/holdfast/integration/faultproxy"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/zkstore"
)

// ensemble is three servers that elect a leader.
type ensemble struct {
	t       testserver.TB
	scheme  string
	members []member
}

type member struct {
	voter
	process *testserver.Process
	addr    string
	// front is the address that clients have for it.
	front *faultproxy.Proxy
}

type voter interface {
	Leads() bool
	Serving() error
}

func startZooKeeper(t testserver.TB) deployment {
	e, servers := ensemble{t: t, scheme: "zk"}, testserver.ZooKeeperEnsemble(t, 3)
	servers[0].RequirePassword(zkstore.DefaultRoot)
	for _, s := range servers {
		e.members = append(e.members, member{s, s.Process, s.Addr, faultproxy.Start(t, s.Addr)})
	}
	return e
}

func startEtcd(t testserver.TB) deployment {
	e, servers := ensemble{t: t, scheme: "etcd"}, testserver.EtcdCluster(t, 3)
	servers[0].RequirePassword(etcdstore.DefaultPrefix)
	for _, s := range servers {
		e.members = append(e.members, member{s, s.Process, s.Addr, faultproxy.Start(t, s.Addr)})
	}
	return e
}

func (e ensemble) URL() string {
	var addrs []string
	for _, m := range e.members {
		addrs = append(addrs, m.front.Addr)
	}
	return e.scheme + "://" + testserver.Login + strings.Join(addrs, ",")
}

func (e ensemble) faults() []fault {
	leader, followers := e.those(true), e.those(false)
	return []fault{
		e.whole(crash("kill-leader", leader), true),
		e.whole(e.untilReplaced(freeze("freeze-leader", leader)), true),
		e.whole(crash("kill-follower", followers), false),
		e.whole(freeze("freeze-follower", followers), false),
		{name: "move-address", strike: e.moveAddresses},
	}
}

// moveAddresses deals the addresses out to the members again, for good. The connections
// that were open go silent.
func (e ensemble) moveAddresses(r *rand.Rand) (heal func()) {
	for i, target := range r.Perm(len(e.members)) {
		e.members[i].front.Move(e.members[target].addr)
	}
	return func() {}
}

// those finds the members that lead, or those that do not.
func (e ensemble) those(lead bool) func() []*testserver.Process {
	return func() (found []*testserver.Process) {
		testserver.Await(e.t, "a leader", func() error {
			for _, m := range e.members {
				if m.Leads() == lead {
					found = append(found, m.process)
				}
			}
			if len(found) == 0 {
				return errors.New("there is none")
			}
			return nil
		})
		return found
	}
}

// untilReplaced makes f last until the others have elected a leader. ZooKeeper's followers
// wait 10 s for a silent one, which is longer than a fault lasts otherwise.
func (e ensemble) untilReplaced(f fault) fault {
	return fault{name: f.name, strike: func(r *rand.Rand) func() {
		heal := f.strike(r)
		e.those(true)()
		return heal
	}}
}

// whole makes the healing of f wait until every member serves.
func (e ensemble) whole(f fault, failover bool) fault {
	return fault{name: f.name, failover: failover, strike: func(r *rand.Rand) func() {
		heal := f.strike(r)
		return func() {
			heal()
			for _, m := range e.members {
				testserver.Await(e.t, "a member to rejoin", m.Serving)
			}
		}
	}}
}
