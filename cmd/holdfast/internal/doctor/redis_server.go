package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
	"github.com/holdfast-lock/holdfast/internal/redis/redisurl"
	"github.com/holdfast-lock/holdfast/internal/redis/trust"
)

// redisServer is one primary, and what has been found out about it.
type redisServer struct {
	*redisTarget
	Report
	address string // empty if the deployment has only one primary
	client  redis.UniversalClient
	// trial is a name that this server keeps. It is empty if the prefix has a hash
	// tag that belongs to another.
	trial string

	// These are empty where INFO is refused.
	info   trust.Info
	fields map[string]string
}

// try runs one command with a time limit.
func (s *redisServer) try(ctx context.Context, command ...any) (*redis.Cmd, error) {
	return step(ctx, func(ctx context.Context) (*redis.Cmd, error) {
		reply := s.client.Do(ctx, command...)
		return reply, redisio.Classify(reply.Err())
	})
}

func (s *redisServer) checkRole(ctx context.Context) (usable bool) {
	reply, err := s.try(ctx, "info")
	if errors.Is(err, holdfast.ErrUnavailable) {
		s.fail("server", "it does not answer", err, "check that it is up and can be reached")
		return false
	} else if err != nil {
		return true // the later checks say what that costs
	}
	text, _ := reply.Text()
	s.info, s.fields = trust.ParseInfo(text), map[string]string{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		s.fields[name] = value
	}
	product := "Redis " + s.fields["redis_version"]
	if version := s.fields["valkey_version"]; version != "" {
		product = "Valkey " + version
	}
	switch mode := s.fields["redis_mode"] + s.fields["server_mode"]; {
	case mode == "sentinel":
		s.fail("server", "this is a Sentinel, which keeps no data", nil, "use redis+sentinel://HOST:PORT/MASTER")
	case mode == "cluster" && s.Kind != redisurl.Cluster:
		s.fail("server", "this is one node of a Cluster", nil, "use redis+cluster://")
	case s.info.Role == "slave":
		s.fail("server", "this is a replica, which takes no writes", nil, "give the primary's address, or use redis+sentinel://")
	default:
		s.ok("server", product+", a primary")
		return true
	}
	return false
}

// checkHealth reports what the store itself finds before it grants anything.
func (s *redisServer) checkHealth(all []redisio.Health, err error) (usable bool) {
	i := slices.IndexFunc(all, func(h redisio.Health) bool { return s.address == "" || h.Addr == s.address })
	if err == nil && i < 0 {
		s.ok("slots", "it has none, so it keeps no lock")
		return false
	} else if err == nil {
		err = all[i].Err
	}
	if err != nil {
		s.failWithCause(&s.Report, err, cause{check: "scripts", detail: "the store cannot examine the server", mend: "the message names the cause"})
		return false
	}
	if all[i].Sharded {
		s.ok("shards", "the address has shards behind it, so each script keeps to one slot")
	}
	s.checkRestarts(all[i])
	s.checkReplicas(all[i])
	s.checkEviction()
	return s.Worst() != Failed
}

func (s *redisServer) checkRestarts(h redisio.Health) {
	grace := trust.DefaultGrace
	if s.Grace != nil {
		grace = *s.Grace
	}
	switch {
	case h.GraceLeft > stepTimeout:
		s.fail("restarts", fmt.Sprintf("it may just have restarted or been promoted, and grants nothing for %v more", h.GraceLeft.Round(time.Second)),
			holdfast.ErrUnavailable, "run doctor again after that")
	case grace == 0:
		s.warn("restarts", "with grace=0 a restart or a failover can give a lock to a second holder", "leave out the parameter grace")
	case h.Epoch == "":
		s.warn("restarts", "INFO does not identify the server, so a restart or a failover can give a lock to a second holder",
			"connect to Redis itself, or guard writes with fences")
	default:
		s.ok("restarts", fmt.Sprintf("after a restart or a failover it grants nothing for %v, while holders find out", grace))
	}
}

func (s *redisServer) checkReplicas(h redisio.Health) {
	const confirm = "make sure that this client can ask a majority of the Sentinels or primaries"
	responding := fmt.Sprintf("%d of %d respond", h.Online, h.Expected)
	switch {
	case s.fields == nil && s.Replicas == nil:
		s.warn("replicas", "INFO is refused, so none is waited for", "allow INFO (ACL SETUSER name +info), or give their number with the parameter replicas")
	case s.Replicas != nil && *s.Replicas < h.Expected:
		s.warn("replicas", fmt.Sprintf("only %d of %d must acknowledge a lock, so a failover can give it to a second holder", *s.Replicas, h.Expected),
			"leave out the parameter replicas")
	case s.Replicas != nil:
		s.ok("replicas", fmt.Sprintf("%d must acknowledge each lock, as the URL says", *s.Replicas))
	case h.Expected == 0 && s.Kind != redisurl.Single:
		s.warn("replicas", "there are none, so locks stop when this server does", "add a replica")
	case h.Expected == 0:
		s.ok("replicas", "there are none, so no failover can lose a lock")
	case h.Online < h.Expected:
		s.warn("replicas", fmt.Sprintf("%s, so leases last only while %s confirms the primary, and a stall of a few seconds ends them", responding, h.Confirmation),
			"bring the replicas back")
	case h.Unconfirmed != nil:
		s.warn("replicas", fmt.Sprintf("%s, but locks stop if one fails, since nothing confirms the primary: %v", responding, h.Unconfirmed), confirm)
	default:
		s.ok("replicas", fmt.Sprintf("%s; if one fails, locks go on while %s confirms the primary", responding, h.Confirmation))
	}
}

func (s *redisServer) checkEviction() {
	const mend = "set maxmemory-policy to noeviction or volatile-lru"
	switch policy := s.fields["maxmemory_policy"]; {
	case s.fields == nil:
		s.warn("eviction", "INFO is refused, so holders have no backup, and a full cache can give a lock to a second holder",
			"allow INFO (ACL SETUSER name +info), or make sure that maxmemory-policy is noeviction")
	case s.info.Eviction == trust.EvictsNothing:
		s.ok("eviction", "the server evicts no keys")
	case s.AllowEviction:
		s.warn("eviction", "with allow_eviction a full server can give a lock to a second holder", "leave out the parameter allow_eviction")
	case policy == "":
		s.warn("eviction", "it does not tell its policy; locks are safe unless that evicts keys without a TTL", mend+" in the provider's settings")
	case s.info.Eviction == trust.EvictsAnything:
		s.warn("eviction", "the policy "+policy+" can evict the backup of the holders, which ends leases and pauses grants", mend)
	default:
		s.ok("eviction", "the policy "+policy+" can evict a held lock, which is then restored from a backup")
	}
}
