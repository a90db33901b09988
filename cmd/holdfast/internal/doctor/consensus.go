package doctor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/internal/drivers/consensusurl"
	"github.com/holdfast-lock/holdfast/store"
)

// members tries one lock through each server in turn. The first to take it keeps
// it, so every other must find it busy.
type members struct {
	*Report
	name    string
	clients []*holdfast.Client
	// disconnects close what the clients leave open.
	disconnects []func() error
	// holder has the lock, through the server at holderAddr.
	holder     *holdfast.Client
	holderAddr string
}

func newMembers(r *Report) *members {
	return &members{Report: r, name: trialName()}
}

// try finds out whether the server grants locks. mend is advice in case it refuses.
func (m *members) try(ctx context.Context, addr string, s store.Store, mend string) {
	client := holdfast.New(s, trialOptions()...)
	m.clients = append(m.clients, client)
	_, err := client.TryLock(ctx, m.name)
	switch {
	case err == nil && m.holder == nil:
		m.holder, m.holderAddr = client, addr
		m.ok("member", "it grants locks")
	case err == nil:
		m.fail("member", "it granted a lock that is held through "+m.holderAddr, nil, "list only servers of one cluster in the URL")
	case errors.Is(err, holdfast.ErrBusy):
		m.ok("member", "it has the same locks as "+m.holderAddr)
	default:
		m.unusable(err, mend)
	}
}

func (m *members) unusable(err error, mend string) {
	if errors.Is(err, holdfast.ErrUnavailable) {
		mend = "check its address and TLS settings, that it runs, and that a majority of its cluster does"
	} else if errors.Is(err, holdfast.ErrUnsupported) {
		mend = "the message names the cause"
	}
	m.fail("member", "it grants no lock", err, mend)
}

// each runs check for every address, and marks its findings with that.
func (m *members) each(addrs []string, check func(addr string)) {
	for _, addr := range addrs {
		first := len(m.Findings)
		check(addr)
		for i := first; i < len(m.Findings); i++ {
			m.Findings[i].Server = addr
		}
	}
}

func (m *members) close() {
	for _, client := range m.clients {
		_ = client.Close() // what it could not release expires
	}
	for _, disconnect := range m.disconnects {
		_ = disconnect()
	}
}

func examineZooKeeper(ctx context.Context, rawURL string, r *Report) error {
	config, err := consensusurl.ParseZooKeeper(rawURL)
	if err != nil {
		return err
	}
	m := newMembers(r)
	defer m.close()
	m.each(config.Addrs, func(addr string) {
		m.try(ctx, addr, config.Store(addr), "check the user, password and certificates, and that the root's ACL allows create, read, write and delete")
	})
	if m.holder != nil {
		m.checkSessionTimeout(ctx)
		m.checkTTLNodes(ctx)
		r.tryLocks(ctx, rawURL)
	}
	return nil
}

func (m *members) checkSessionTimeout(ctx context.Context) {
	const usual = 30 * time.Second
	lease, err := m.holder.TryLock(ctx, m.name+"-timeout", holdfast.TTL(usual))
	if err != nil {
		m.fail("session", "a trial lock failed", err, "the message names the cause")
	} else if trusted := time.Until(lease.Until()); trusted < usual*3/4 {
		m.warn("session", fmt.Sprintf("its sessions are short: a lock outlasts an outage of at most %v, not the default TTL of %v", trusted.Round(time.Second), usual),
			"if you need more, raise maxSessionTimeout to 40000")
	} else {
		m.ok("session", fmt.Sprintf("its sessions suit the default TTL of %v", usual))
	}
}

func (m *members) checkTTLNodes(ctx context.Context) {
	name := m.name + "-at-least"
	lease, err := m.holder.TryLock(ctx, name, holdfast.AtLeast(time.Second))
	if err == nil {
		err = lease.Unlock(ctx)
	}
	if err == nil {
		_, err = m.holder.BreakNow(ctx, name)
	}
	switch {
	case err == nil:
		m.ok("at-least", "TTL nodes are on, so AtLeast works")
	case errors.Is(err, holdfast.ErrUnsupported):
		m.warn("at-least", "TTL nodes are off, so AtLeast and --at-least fail", "if you need them, put extendedTypesEnabled=true in every server's zoo.cfg")
	default:
		m.fail("at-least", "a trial lock failed", err, "the message names the cause")
	}
}

func examineEtcd(ctx context.Context, rawURL string, r *Report) error {
	config, err := consensusurl.ParseEtcd(rawURL)
	if err != nil {
		return err
	}
	const mend = "check the user, password and certificates, and that a role grants readwrite on the prefix; " +
		"if space is exceeded, compact, defragment and disarm the alarm"
	m := newMembers(r)
	defer m.close()
	m.each(config.Addrs, func(addr string) {
		s, disconnect, err := config.Store(addr)
		if err != nil {
			m.unusable(err, mend)
			return
		}
		m.disconnects = append(m.disconnects, disconnect)
		m.try(ctx, addr, s, mend)
	})
	if m.holder != nil {
		m.checkCompaction(ctx, config)
		r.tryLocks(ctx, rawURL)
	}
	return nil
}

// checkCompaction asks for a key as it was at the first revision.
func (m *members) checkCompaction(ctx context.Context, config *consensusurl.Etcd) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	const mend = "locks add to the history until the quota stops all writes: start etcd with --auto-compaction-retention=10m, if it is not"
	client, err := config.Client(ctx, m.holderAddr)
	if err == nil {
		defer client.Close()
		_, err = client.Get(ctx, config.Prefix+m.name, clientv3.WithRev(1))
	}
	switch {
	case errors.Is(err, rpctypes.ErrCompacted):
		m.ok("compaction", "the history has been compacted")
	case err != nil:
		m.fail("compaction", "reading the history failed", err, "the message names the cause")
	default:
		m.warn("compaction", "the history has never been compacted", mend)
	}
}
