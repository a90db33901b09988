package redisio

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// failover is the topology of a Sentinel group whose addresses are known.
type failover struct {
	deployment *Deployment
	server     *server
	endpoint   endpoint
	sentinels  *sentinels
	refreshing atomic.Bool

	mu   sync.Mutex
	last sentinelReport // the latest that was followed
}

func newFailover(d *Deployment, options *redis.FailoverOptions) *failover {
	login := endpoint{redis.Options{
		Dialer: options.Dialer, TLSConfig: options.TLSConfig, DialTimeout: options.DialTimeout, ReadTimeout: options.ReadTimeout,
		Username: options.SentinelUsername, Password: options.SentinelPassword, ClientName: options.ClientName,
	}}
	f := &failover{deployment: d, endpoint: newEndpoint(options), sentinels: newSentinels(d, options.MasterName, login, options.SentinelAddrs)}
	f.server = newServer(d, "", f.locate)
	return f
}

func (f *failover) serverFor(context.Context, string) (*server, error) { return f.server, nil }
func (f *failover) hasSentinels() bool                                 { return true }
func (f *failover) confirmedBy(*view) string                           { return "a majority of the Sentinels" }

func (f *failover) followed() sentinelReport {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.last
}

func (f *failover) locate(ctx context.Context) (endpoint, error) {
	if f.followed().address == "" {
		if _, err := f.ask(ctx); f.followed().address == "" {
			return endpoint{}, err
		}
	}
	return f.endpoint.at(f.followed().address), nil
}

// ask follows the majority. Without one, a client that knows no primary takes
// any Sentinel's word: it then needs every replica, which a deposed primary lacks.
func (f *failover) ask(ctx context.Context) (sentinelReport, error) {
	answer, err := f.sentinels.ask(ctx)
	f.mu.Lock()
	before := f.last.address
	if answer.address != "" && (err == nil || before == "") && !answer.sent.Before(f.last.sent) {
		f.last = answer
	}
	moved := before != "" && before != f.last.address
	f.mu.Unlock()
	if moved {
		f.server.pool.reset(nil)
		f.deployment.heartbeat.beatSoon()
	}
	return answer, err
}

func (f *failover) confirm(ctx context.Context, _ *server, v *view) (confirmation, error) {
	answer, err := f.ask(ctx)
	if err == nil && answer.address != v.address {
		err = errNotNamed
	}
	return answer.confirmation, err
}

func (f *failover) confirmPromotion(ctx context.Context, x *examination) error {
	answer, err := f.confirm(ctx, x.server, x.view)
	if err == nil {
		x.marker.ConfigEpoch = answer.configEpoch
	}
	return err
}

func (f *failover) countListed(ctx context.Context, _ *examination) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, briefAskTimeout)
	defer cancel()
	if time.Since(f.followed().sent) > askTimeout {
		_, _ = f.ask(ctx) // the last count stands
	}
	return f.followed().replicas, nil
}

func (f *failover) refresh() {
	f.deployment.refreshOnce(&f.refreshing, func(ctx context.Context) { _, _ = f.ask(ctx) })
}
