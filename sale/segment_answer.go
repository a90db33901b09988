package sale

import (
	"context"
	"errors"
	"fmt"

	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
	"github.com/holdfast-lock/holdfast/store"
)

var (
	// errStale means that the segment is not the one that the caller knew.
	errStale = errors.New("sale: the sale has changed")
	// errNewServer means that the segment may have gone back in time, so its answer proves nothing.
	errNewServer = errors.New("sale: Redis has restarted or failed over")
	errSealed    = store.Unavailable(errors.New("sale: the sale is being deleted"))
)

// replyOf returns a script's reply if it can be relied on and is a T.
func replyOf[T any](result redisio.Result) (reply T, err error) {
	switch {
	case result.InDoubt && isContextError(result.Err):
		return reply, store.Unavailable(result.Err) // it may yet run, so this is no refusal
	case result.Err != nil:
		return reply, result.Err
	case result.Unacknowledged != nil:
		return reply, result.Unacknowledged
	}
	switch result.Reply {
	case "stale":
		return reply, errStale
	case "damaged":
		return reply, ErrDamaged
	case "sealed":
		return reply, errSealed
	case "busy":
		return reply, ErrRecovering
	}
	return as[T](result.Reply)
}

func as[T any](value any) (T, error) {
	typed, ok := value.(T)
	if !ok {
		return typed, unexpected(value)
	}
	return typed, nil
}

// textsOf converts a list of strings.
func textsOf(list []any, err error) ([]string, error) {
	texts := make([]string, len(list))
	for i, element := range list {
		var ok bool
		if texts[i], ok = element.(string); !ok {
			return nil, unexpected(list)
		}
	}
	return texts, err
}

func unexpected(reply any) error {
	return fmt.Errorf("sale: unexpected reply from Redis: %.200s", fmt.Sprint(reply))
}

// answer is the reply of the function run in log.lua.
type answer struct {
	head   Position // the log's last change, on which and on all before it the answer may rest
	stored int64    // how much of the log the database is known to have
	server string   // the id of the server on which the segment was last checked
	value  any
	source source
}

func answerOf(result redisio.Result) (a answer, err error) {
	reply, err := replyOf[[]any](result)
	if err != nil {
		return a, err
	}
	if len(reply) != 5 {
		return a, unexpected(reply)
	}
	a.head.Index, _ = reply[0].(int64)
	a.head.Mark, _ = reply[1].(string)
	a.stored, _ = reply[2].(int64)
	a.server, _ = reply[3].(string)
	a.value = reply[4]
	a.source = source{server: result.Epoch, sent: result.Sent}
	return a, nil
}

// checkedAnswer is answerOf, unless the server has yet to be checked.
func (g *segment) checkedAnswer(result redisio.Result, replicated bool) (answer, error) {
	// While the replicas do not answer, nobody can be told yes, so no stock may be taken.
	// The flag is read first, since every batch comes by here and few change it.
	if stalled := result.Unacknowledged != nil; replicated && result.Err == nil && g.stalled.Load() != stalled {
		g.stalled.Store(stalled)
	}
	a, err := answerOf(result)
	if a.source.replicated = replicated; err == nil {
		err = g.checkServer(a.server, result.Epoch)
	}
	if err == nil && result.In != nil && result.In != g.checkedOn.Load() {
		g.checkedOn.Store(result.In)
	}
	return a, err
}

// checkServer compares two ids of servers. An id changes at a restart or a promotion, and
// is "" if the server does not give one.
func (g *segment) checkServer(checked, present string) error {
	if present == "" || present == checked {
		return nil
	}
	g.unchecked.Store(true)
	return errNewServer
}

// run runs a script once, and returns its answer when all that it rests on is safe.
func run[T any](ctx context.Context, g *segment, script *redisio.Script, args ...any) (value T, err error) {
	a, err := g.safeAnswer(ctx, script, args...)
	if err != nil {
		return value, err
	}
	return as[T](a.value)
}

// runUnderLease is run for a script that may answer a user without changing anything.
func runUnderLease[T any](ctx context.Context, g *segment, script *redisio.Script, args ...any) (value T, err error) {
	a, err := g.safeAnswer(ctx, script, args...)
	if err == nil {
		err = g.awaitReadLease(ctx, a.source)
	}
	if err != nil {
		return value, err
	}
	return as[T](a.value)
}

// safeAnswer is run with the whole answer.
func (g *segment) safeAnswer(ctx context.Context, script *redisio.Script, args ...any) (answer, error) {
	replicated := !g.awaitsDatabase()
	a, err := g.checkedAnswer(g.send(ctx, replicated, script, args...), replicated)
	if err != nil {
		return a, err
	}
	return a, g.awaitCommit(a, replicated).wait(ctx)
}
