package redisio

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// helloEvery is the time between a Sentinel's announcements. All may make theirs together.
const helloEvery = 2 * time.Second

// simTimeout is go-redis's usual ReadTimeout.
const simTimeout = 3 * time.Second

var errRefused = errors.New("connection refused")

// simConn is a transport to a simulated server.
type simConn struct {
	world    *world
	from     *host
	to       *simNode
	proxied  bool
	onHangUp func()
	ctx      context.Context // ends when the client's side is closed
	cancel   context.CancelFunc

	// world.mu guards these. reset is set once the server's side is closed.
	taken, reset bool
}

// dialer returns a [Deployment]'s connect for a client on from.
func (w *world) dialer(from *host) func(context.Context, endpoint, func()) (transport, error) {
	return func(ctx context.Context, e endpoint, onHangUp func()) (transport, error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		c := &simConn{world: w, from: from, to: w.resolve(from, e.options.Addr), onHangUp: onHangUp, taken: true}
		if c.to == nil {
			return nil, errRefused
		}
		c.proxied = e.options.Addr == balancerAddress
		c.ctx, c.cancel = context.WithCancel(context.Background())
		if err := c.travel(ctx, time.Now().Add(simTimeout)); err != nil {
			return nil, err
		}
		w.conns = append(w.conns, c)
		return c, nil
	}
}

// pause lets go of world.mu until a time, or until wake. It fails if the client gives up.
func (c *simConn) pause(ctx context.Context, until time.Time, wake <-chan struct{}) error {
	c.world.mu.Unlock()
	defer c.world.mu.Lock()
	timer := time.NewTimer(time.Until(until))
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
		return ctx.Err()
	case <-c.ctx.Done():
		return errDropped
	}
	return nil
}

// travel takes a packet one way. A cut or a frozen server holds it back until deadline.
func (c *simConn) travel(ctx context.Context, deadline time.Time) error {
	w := c.world
	err := c.pause(ctx, time.Now().Add(w.jitter.between(100*time.Microsecond, 5*time.Millisecond+c.from.slow+c.to.slow)), nil)
	for err == nil {
		switch routed := w.routed(c.from, c.to.host); {
		case routed && (c.reset || c.to.down > 0):
			err = errRefused
		case routed && c.to.frozen == 0:
			return nil
		case !time.Now().Before(deadline):
			err = errTimeout
		default:
			err = c.pause(ctx, deadline, w.changed)
		}
	}
	c.close()
	return err
}

func (c *simConn) exchange(ctx context.Context, wait time.Duration, commands ...*redis.Cmd) error {
	if err := errors.Join(ctx.Err(), c.ctx.Err()); err != nil {
		return notSent{err}
	}
	c.world.mu.Lock()
	defer c.world.mu.Unlock()
	deadline := time.Now().Add(simTimeout + wait)
	if err := c.travel(ctx, deadline); err != nil {
		return err
	}
	for _, command := range commands {
		var reply any
		if args := command.Args(); args[0] != "wait" {
			reply = c.world.answer(c.to, args)
		} else if count, err := c.wait(ctx, args); err == nil {
			reply = count
		} else {
			c.close()
			return err
		}
		if err, failed := reply.(error); failed {
			command.SetErr(err)
		} else {
			command.SetVal(reply)
		}
	}
	return c.travel(ctx, deadline)
}

// wait answers WAIT.
func (c *simConn) wait(ctx context.Context, args []any) (any, error) {
	var needed, ms int
	_, _ = fmt.Sscan(fmt.Sprint(args[1], args[2]), &needed, &ms)
	w, offset, deadline := c.world, c.to.offset, time.Now().Add(time.Duration(ms)*time.Millisecond)
	for step := time.Millisecond; c.to.acknowledged(offset) < needed && time.Now().Before(deadline); step = simStep {
		if err := c.pause(ctx, time.Now().Add(min(step, time.Until(deadline))), nil); err != nil {
			return nil, err
		}
		w.replicate()
	}
	if c.to.follows != nil {
		return replyError("UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)"), nil
	}
	return int64(c.to.acknowledged(offset)), nil
}

func (c *simConn) take() bool { return c.setTaken(true) }
func (c *simConn) rest() bool { return c.setTaken(false) }
func (c *simConn) close()     { c.cancel() }

func (c *simConn) peer() string {
	if c.proxied {
		return balancerAddress
	}
	return c.to.address
}

func (c *simConn) setTaken(taken bool) (open bool) {
	c.world.mu.Lock()
	defer c.world.mu.Unlock()
	c.taken = taken
	return c.ctx.Err() == nil
}

// subscribe serves only the Sentinels' announcements.
func (c *simConn) subscribe(ctx context.Context, channel string) *redis.PubSub {
	near, far := net.Pipe()
	client := redis.NewClient(endpoint{redis.Options{
		Addr:   c.to.address,
		Dialer: func(context.Context, string, string) (net.Conn, error) { return near, nil }, Protocol: 2, DisableIdentity: true,
		ReadBufferSize: 512, WriteBufferSize: 512,
	}}.clientOptions())
	context.AfterFunc(c.ctx, func() { _, _ = far.Close(), client.Close() })
	go func() {
		for lines := bufio.NewScanner(far); lines.Scan() && lines.Text() != channel; {
			if lines.Text() == "2" { // the end of HELLO
				_, _ = fmt.Fprint(far, "-ERR unknown command\r\n")
			}
		}
		if hello := c.awaitHello(); hello != "" {
			_, _ = fmt.Fprintf(far, "*3\r\n+message\r\n+%s\r\n+%s\r\n", channel, hello)
		}
	}()
	return client.Subscribe(ctx, channel)
}

// awaitHello returns the next announcement, or nothing once the connection is closed.
func (c *simConn) awaitHello() string {
	w := c.world
	w.mu.Lock()
	defer w.mu.Unlock()
	for c.pause(c.ctx, time.Now().Add(w.jitter.between(0, helloEvery)), nil) == nil {
		for _, i := range w.jitter.Perm(len(w.voters)) {
			if s := w.voters[i]; w.talks(s.host, c.to.host) && w.talks(c.from, c.to.host) {
				return strings.Replace(s.address, ":", ",", 1) + "," + s.runID + ",0,main"
			}
		}
	}
	return ""
}
