package redisio

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast/store"
)

const (
	// helloChannel is where Sentinels announce themselves, on each server that they watch.
	helloChannel = "__sentinel__:hello"
	// helloTimeout is a little over the two seconds between a Sentinel's announcements.
	helloTimeout = 3 * time.Second
	// failoverAddr is the address of a client from redis.NewFailoverClient.
	failoverAddr = "FailoverClient"
)

var errNoSentinels = store.Unavailable(errors.New("the Sentinels that watch the server cannot be asked; " +
	"give their addresses and login to redisstore.NewFailover, or in a redis+sentinel:// URL"))

var errSentinelsRefuse = fmt.Errorf("%w: they refuse this client", errNoSentinels)

// address is the topology of a client that has one address: a plain server, a
// managed service, a proxy, or a dialer that asks Sentinels itself.
type address struct {
	deployment *Deployment
	server     *server
	endpoint   endpoint
	// sentinels is set once some have been heard on the server.
	sentinels atomic.Pointer[sentinels]
	// searched is set by findSentinelsEarly.
	searched atomic.Bool
}

func newAddress(d *Deployment, options *redis.Options) *address {
	a := &address{deployment: d, endpoint: newEndpoint(options)}
	a.server = newServer(d, "", func(context.Context) (endpoint, error) { return a.endpoint, nil })
	return a
}

func (a *address) serverFor(context.Context, string) (*server, error) { return a.server, nil }
func (a *address) refresh()                                           {}

func (a *address) hasSentinels() bool { return a.endpoint.options.Addr == failoverAddr }

func (a *address) confirmedBy(v *view) string {
	if v.marker.Watched {
		return "a majority of the Sentinels that announce themselves, asked without a password"
	}
	return "a new connection"
}

// confirm relies on a service to stop its old primary, or to lead new connections
// away from it, before the new one has served out its grace. Sentinel does neither.
func (a *address) confirm(ctx context.Context, s *server, v *view) (confirmation, error) {
	if v.marker.Watched {
		return a.confirmBySentinels(ctx, v)
	}
	c, err := s.pool.connect(ctx)
	if err != nil {
		return confirmation{}, err
	}
	defer s.pool.discard(c)
	fresh, err := s.examine(ctx, c)
	switch {
	case err != nil:
		return confirmation{}, err
	case fresh.epoch != v.epoch:
		return confirmation{}, errSuperseded
	case fresh.marker.Watched:
		return a.confirmBySentinels(ctx, fresh)
	default:
		return confirmation{sent: v.sent}, nil
	}
}

// confirmPromotion leaves it to the provider where no Sentinel watches.
func (a *address) confirmPromotion(ctx context.Context, x *examination) error {
	if !x.marker.Watched {
		return nil
	}
	if x.marker.Replicas > 0 && x.info.Responsive >= x.marker.Replicas {
		// The old primary is among the replicas, so it can be confirmed no more.
		x.readConfigEpoch(ctx)
		return nil
	}
	answer, err := a.confirmBySentinels(ctx, x.view)
	switch {
	case err == nil:
		x.marker.ConfigEpoch = answer.configEpoch
	case errors.Is(err, errSentinelsRefuse):
		// They never confirmed the old primary to a client like this one, and never
		// will confirm the new one. To wait for the old one as a replica would stop
		// the locks for as long as it is down.
		x.marker.Replicas, err = max(x.marker.Replicas-1, 0), nil
	}
	return err
}

// countListed asks the Sentinels only where no marker remembers the replicas,
// because finding them takes up to two seconds.
func (a *address) countListed(ctx context.Context, x *examination) (int, error) {
	if !x.observed.Watched || !a.deployment.hasShortTrust() || x.last != nil || x.stored != "" {
		return x.listed, nil
	}
	switch answer, err := a.askSentinels(ctx); {
	case answer.address != "":
		return answer.replicas, nil
	case ctx.Err() != nil:
		return 0, err
	case errors.Is(err, errSentinelsRefuse):
		return 0, nil // only the connected replicas can ever be counted
	default:
		return 1, nil // Sentinels are of no use without one
	}
}

func (a *address) confirmBySentinels(ctx context.Context, v *view) (confirmation, error) {
	answer, err := a.askSentinels(ctx)
	// The address serves for the ten seconds that Sentinels may need to read the run
	// id of a new primary. Behind a proxy only the run id does.
	if err == nil && answer.runID != v.info.RunID && answer.address != v.peer {
		a.server.pool.dropIdle() // a new connection may reach the primary that they name
		err = errNotNamed
	}
	return answer.confirmation, err
}

// findSentinelsEarly is for a client with leases. After a failover it has only the
// rest of the grace to renew them, which the search alone could use up.
func (a *address) findSentinelsEarly() {
	if a.searched.CompareAndSwap(false, true) {
		a.deployment.background(func(ctx context.Context) { _, _ = a.askSentinels(ctx) }) // a confirmation tries again
	}
}

// askSentinels finds them first, unless one answered the last time or was just heard.
func (a *address) askSentinels(ctx context.Context) (sentinelReport, error) {
	if group := a.sentinels.Load(); group == nil || !group.answering.Load() {
		if _, err := share(ctx, a.deployment, "find Sentinels", a.findSentinel); err != nil {
			return sentinelReport{}, err
		}
	}
	answer, err := a.sentinels.Load().ask(ctx)
	switch {
	case isReply(err) && !errors.Is(err, store.ErrUnavailable):
		err = fmt.Errorf("%w: %s", errSentinelsRefuse, err.Error())
	case err != nil && ctx.Err() == nil && answer.address == "":
		err = fmt.Errorf("%w: %s", errNoSentinels, err.Error())
	}
	return answer, err
}

// findSentinel listens for one Sentinel, which knows the others.
func (a *address) findSentinel(ctx context.Context) (none struct{}, _ error) {
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	subscription, end, err := a.deployment.Subscribe(ctx, helloChannel)
	if err != nil {
		return none, err
	}
	defer end()
	for {
		received, err := subscription.ReceiveTimeout(ctx, helloTimeout)
		if err != nil || ctx.Err() != nil {
			return none, fmt.Errorf("%w: none was heard", errNoSentinels)
		}
		message, _ := received.(*redis.Message)
		if message == nil {
			continue
		}
		// The Sentinel's ip, port, id and epoch, then the primary's name, and more.
		if fields := strings.Split(message.Payload, ","); len(fields) > 4 {
			a.addSentinel(net.JoinHostPort(fields[0], fields[1]), fields[4])
			return none, nil
		}
	}
}

func (a *address) addSentinel(sentinel, name string) {
	// Whoever can publish can name any address, so no password goes there.
	from := &a.endpoint.options
	login := endpoint{redis.Options{TLSConfig: from.TLSConfig, Dialer: from.Dialer}}
	if a.hasSentinels() {
		login.options.Dialer = nil // it would lead to the primary
	}
	a.sentinels.CompareAndSwap(nil, newSentinels(a.deployment, name, login, nil))
	group := a.sentinels.Load()
	group.poolOf(sentinel)
	// The caller may have left by now, and the next would wait for another announcement.
	// So a Sentinel that was just heard counts as answering, until a poll shows otherwise.
	group.answering.Store(true)
}
