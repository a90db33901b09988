package redisio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast/internal/redis/trust"
	"github.com/holdfast-lock/holdfast/store"
)

// sentinels are those that watch one primary. Only the Sentinel that leads a
// failover knows of it at first, so one answer proves nothing: all are asked.
type sentinels struct {
	deployment *Deployment
	name       string
	login      endpoint
	// answering is set if any answered the last poll, or has been heard since.
	answering atomic.Bool
	// size is the most Sentinels that any has known of. One that has just been
	// reset knows no others, and must not be a majority by itself.
	size int // only poll uses it, and one runs at a time

	mu    sync.Mutex
	pools map[string]*pool // by address
}

// sentinelReport is what one Sentinel, or all together, say of the primary.
type sentinelReport struct {
	confirmation
	address string
	// runID is empty if it is not known yet.
	runID    string
	replicas int
}

// sentinelAnswer is one Sentinel's report.
type sentinelAnswer struct {
	sentinelReport
	// id tells Sentinels apart, since one can have several addresses.
	id     string
	others []string
}

func newSentinels(d *Deployment, name string, login endpoint, addresses []string) *sentinels {
	g := &sentinels{deployment: d, name: name, login: login, pools: map[string]*pool{}}
	for _, address := range addresses {
		g.poolOf(address)
	}
	return g
}

// poolOf adds the Sentinel to those that are asked, if it is new.
func (g *sentinels) poolOf(address string) *pool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.pools[address] == nil {
		g.pools[address] = g.deployment.newPool(0, func(ctx context.Context) (*conn, error) {
			return g.deployment.dial(ctx, g.login.at(address), func() {})
		})
	}
	return g.pools[address]
}

// ask returns as soon as a majority agrees, so a Sentinel that hangs costs nothing.
// Without a majority it fails, and still returns the most common answer.
func (g *sentinels) ask(ctx context.Context) (sentinelReport, error) {
	return share(ctx, g.deployment, "ask Sentinels", func(context.Context) (sentinelReport, error) {
		report, err := g.poll()
		g.answering.Store(report.address != "")
		return report, err
	})
}

func (g *sentinels) poll() (sentinelReport, error) {
	p := newPoll(g.deployment, g.askOne)
	g.mu.Lock()
	known := slices.Collect(maps.Keys(g.pools))
	g.mu.Unlock()
	p.ask(known)

	best := sentinelReport{confirmation: confirmation{sent: p.sent}}
	voters, byAddress := map[string]bool{}, map[string][]sentinelAnswer{}
	for _, answer := range p.answers(nil) {
		if voters[answer.id] {
			continue
		}
		voters[answer.id] = true
		p.ask(answer.others)
		g.size, best.replicas = max(g.size, len(answer.others)+1, len(voters)), max(best.replicas, answer.replicas)
		byAddress[answer.address] = append(byAddress[answer.address], answer)
		agreed := byAddress[answer.address]
		if len(agreed) >= len(byAddress[best.address]) {
			best.address, best.runID, best.configEpoch = answer.address, "", 0
			for _, same := range agreed {
				// One that has missed a failover and its reversal still has the old number. But
				// any two majorities share a Sentinel, so the highest shows both.
				best.runID, best.configEpoch = cmp.Or(best.runID, same.runID), max(best.configEpoch, same.configEpoch)
			}
		}
		if len(agreed) > g.size/2 {
			return best, nil
		}
	}
	if len(voters) == 0 {
		return best, fmt.Errorf("no Sentinel answered: %w", cmp.Or(p.failure, store.ErrClosed))
	}
	why := fmt.Sprintf("%d of %d Sentinels answered, and no majority names one primary", len(voters), g.size)
	if p.failure != nil {
		why += " (" + p.failure.Error() + ")"
	}
	return best, store.Unavailable(errors.New(why))
}

func (g *sentinels) askOne(ctx context.Context, address string) (a sentinelAnswer, _ error) {
	named, primary := command("sentinel", "get-master-addr-by-name", g.name), command("sentinel", "master", g.name)
	others, info := command("sentinel", "sentinels", g.name), command("info", "server")
	if err := g.poolOf(address).do(ctx, named, primary, others, info); err != nil {
		return a, err
	}
	if errors.Is(named.Err(), redis.Nil) {
		return a, store.Unavailable(fmt.Errorf("a Sentinel knows no master named %q", g.name))
	}
	if err := cmp.Or(named.Err(), primary.Err(), others.Err(), info.Err()); err != nil {
		return a, Classify(err)
	}
	a.id = trust.ParseInfo(text(info.Val())).RunID
	a.address = net.JoinHostPort(text(element(named.Val(), 0)), text(element(named.Val(), 1)))
	// During a failover its leader names the new primary, but still describes the old.
	if addressIn(primary.Val()) == a.address {
		a.runID = field(primary.Val(), "runid")
	}
	a.replicas, _ = strconv.Atoi(field(primary.Val(), "num-slaves"))
	a.configEpoch, _ = strconv.ParseInt(field(primary.Val(), "config-epoch"), 10, 64)
	for _, other := range list(others.Val()) {
		a.others = append(a.others, addressIn(other))
	}
	return a, nil
}

// field reads a list of names and values.
func field(reply any, name string) string {
	for pair := range slices.Chunk(list(reply), 2) {
		if len(pair) == 2 && pair[0] == name {
			return text(pair[1])
		}
	}
	return ""
}

func addressIn(reply any) string { return net.JoinHostPort(field(reply, "ip"), field(reply, "port")) }
