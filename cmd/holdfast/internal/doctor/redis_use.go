package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/store"
)

// scriptsTTL is short, so that a renewal comes soon and a failed trial's keys expire.
const scriptsTTL = 2 * time.Second

// checkUse does on this server what a client would. open returns a new store each time.
func (s *redisServer) checkUse(ctx context.Context, open func() (store.Store, error)) {
	if s.trial == "" {
		return
	}
	if err := s.runScripts(ctx, open); err != nil {
		s.failWithCause(&s.Report, err, cause{check: "scripts", detail: "the store's scripts fail", mend: "the server's log may say why"})
		return
	}
	s.ok("scripts", fmt.Sprintf("a lock under the prefix %q was shared, waited for, renewed and released", s.prefix))
	s.checkMessages(ctx)
	if _, err := s.try(ctx, "scan", 0, "count", 1); err != nil {
		s.warn("listing", fmt.Sprintf("SCAN fails, so locks cannot be listed: %v", err), "allow SCAN (ACL SETUSER name +scan)")
	}
}

// runScripts has two readers keep a writer waiting for as long as they must renew.
// That reaches the commands which a plain lock and unlock never call.
func (s *redisServer) runScripts(ctx context.Context, open func() (store.Store, error)) error {
	ctx, stop := context.WithTimeout(ctx, 3*stepTimeout)
	defer stop()
	opened, err := open()
	if err != nil {
		return err
	}
	locks := holdfast.New(opened, trialOptions(holdfast.TTL(min(scriptsTTL, s.maxTTL())), holdfast.Wait(stepTimeout))...)
	defer locks.Close()
	var readers [2]*holdfast.Lease
	for i := range readers {
		if readers[i], err = locks.Lock(ctx, s.trial, holdfast.Shared()); err != nil {
			return err
		}
	}
	writer := make(chan error, 1)
	go func() {
		writer <- locks.Do(ctx, s.trial, func(context.Context) error { return nil }, holdfast.StrictOrder())
	}()
	// A lease that cannot be renewed ends with the reason.
	select {
	case <-readers[0].Context().Done():
	case <-time.After(scriptsTTL):
	}
	_, err = locks.Inspect(ctx, s.trial)
	if err = cmp.Or(errors.Join(readers[0].Unlock(ctx), readers[1].Unlock(ctx)), err); err != nil {
		stop()
	}
	return cmp.Or(err, <-writer)
}

func (s *redisServer) checkMessages(ctx context.Context) {
	// It is the name of a key too, since some proxies route no script without one.
	channel := s.prefix + s.trial
	_, err := step(ctx, func(ctx context.Context) (any, error) {
		subscription := s.client.Subscribe(ctx, channel)
		defer subscription.Close()
		if _, err := subscription.ReceiveTimeout(ctx, stepTimeout); err != nil {
			return nil, err
		}
		if err := s.client.Eval(ctx, "return redis.call('PUBLISH', KEYS[1], 1)", []string{channel}).Err(); err != nil {
			return nil, err
		}
		return subscription.ReceiveTimeout(ctx, stepTimeout)
	})
	if err != nil {
		s.warn("pub/sub", fmt.Sprintf("messages do not arrive, so waiters poll, which is slower: %v", err),
			fmt.Sprintf("allow the channels (ACL SETUSER name &%s* +publish +subscribe)", s.prefix))
		return
	}
	s.ok("pub/sub", "a message from a script arrived, so waiters are woken")
}
