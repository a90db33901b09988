package doctor

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/redlock"
	"github.com/holdfast-lock/holdfast/store"
)

func examineRedlock(ctx context.Context, rawURL string, r *Report) error {
	v, err := newRedisTarget(rawURL)
	if err != nil {
		return err
	}
	clients := v.Clients()
	reports, runIDs := make([]Report, len(clients)), make([]string, len(clients))
	var examining sync.WaitGroup
	for i, client := range clients {
		defer client.Close()
		examining.Go(func() {
			for _, s := range v.connect(ctx, client, &reports[i]) {
				s.examineNode(ctx)
				reports[i], runIDs[i] = s.Report, s.info.RunID
			}
		})
	}
	examining.Wait()

	working := 0
	for i := range reports {
		if reports[i].Worst() != Failed {
			working++
		}
	}
	spare := working - (len(clients)/2 + 1)
	for i := range reports {
		if spare >= 0 {
			reports[i].downgradeFailures()
		}
		r.merge(v.Addrs[i], &reports[i])
	}
	r.checkMajority(working, len(clients), spare)
	seen := map[string]string{}
	for i, runID := range runIDs {
		if first, twice := seen[runID]; twice && runID != "" {
			r.fail("majority", fmt.Sprintf("%s and %s are the same server", first, v.Addrs[i]), nil, "list each server once")
		}
		seen[runID] = v.Addrs[i]
	}
	if r.Worst() != Failed {
		r.tryLocks(ctx, rawURL, holdfast.TTL(min(v.maxTTL(), 2*stepTimeout)))
	}
	return nil
}

func (v *redisTarget) maxTTL() time.Duration { return cmp.Or(v.MaxTTL, redlock.DefaultMaxTTL) }

// examineNode tries the node as a Redlock of one, so that no other can make up for it.
func (s *redisServer) examineNode(ctx context.Context) {
	if !s.checkRole(ctx) {
		return
	}
	s.checkUptime()
	s.checkEviction()
	options := []redlock.Option{redlock.Prefix(s.prefix), redlock.MaxTTL(s.maxTTL()), redlock.NodeTimeout(cmp.Or(s.NodeTimeout, stepTimeout))}
	if s.AllowEviction {
		options = append(options, redlock.AllowEviction())
	}
	s.checkUse(ctx, func() (store.Store, error) { return redlock.New([]redis.UniversalClient{s.client}, options...), nil })
}

func (s *redisServer) checkUptime() {
	switch maxTTL := s.maxTTL(); {
	case s.fields == nil:
		s.warn("uptime", "it is unknown, so this node counts only when all nodes agree", "allow INFO")
	case s.info.Uptime <= maxTTL:
		s.warn("uptime", fmt.Sprintf("it started %v ago and may have forgotten locks, so it counts only when all nodes agree", s.info.Uptime),
			fmt.Sprintf("wait until it has been up for %v", maxTTL))
	default:
		s.ok("uptime", fmt.Sprintf("it has been up for longer than any lease (%v)", maxTTL))
	}
}

// downgradeFailures makes warnings of the failures of a node that the others can do without.
func (r *Report) downgradeFailures() {
	for i := range r.Findings {
		if f := &r.Findings[i]; f.Status == Failed {
			f.Status, f.Err = Warning, nil
		}
	}
}

func (r *Report) checkMajority(working, nodes, spare int) {
	summary := fmt.Sprintf("%d of %d nodes work", working, nodes)
	switch {
	case spare < 0:
		r.fail("majority", summary+", which is no majority", nil, "mend the nodes above")
	case spare == 0 && working < nodes:
		r.warn("majority", summary+", and locks stop if one more fails", "mend the nodes above")
	case spare == 0:
		r.warn("majority", summary+", and locks stop if one fails", "use three or five nodes")
	default:
		r.ok("majority", fmt.Sprintf("%s, and locks go on if %d of them fail", summary, spare))
	}
}
