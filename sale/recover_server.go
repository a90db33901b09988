package sale

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/holdfast-lock/holdfast/internal/redis/trust"
)

// probe logs an empty entry, and returns once that is safe. It is how a shop without the
// database compares the two: a worker can store the entry only if this Redis has missed nothing.
func (g *segment) probe(ctx context.Context) (source, error) {
	a, err := g.safeAnswer(ctx, serverScript, "probe", "")
	return a.source, err
}

// checkServers looks at the segments that have answered from a restarted or promoted
// server. Such a segment may have gone back in time, so until this is done none of its
// answers is passed on, not even a refusal.
func (h *handle) checkServers(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, databaseWait)
	defer cancel()
	err := each(h.segments, func(_ int, g *segment) error {
		if !g.unchecked.Swap(false) {
			return nil
		}
		return g.checkNewServer(ctx)
	})
	switch {
	case errors.Is(err, errStale) || errors.Is(err, ErrDamaged):
		return h.shop.refresh(ctx, h, err)
	case errors.Is(err, ErrUnavailable) && h.database:
		return fmt.Errorf("%w: %w", ErrRecovering, err)
	}
	return err
}

func (g *segment) checkNewServer(ctx context.Context) error {
	h, s := g.handle, g.shop
	server, err := s.redis.Epoch(ctx, g.keys[0])
	if err != nil {
		return err
	}
	t, err := g.currentSummary(ctx)
	if err != nil || t.server == server {
		return err // another process has checked it
	}
	s.losses.Add(1)
	verdict := "trust"
	if h.database {
		// The database takes the probe only if Redis has everything before it. If not, the
		// log's writer loads the sale again.
		a, err := answerOf(g.send(ctx, false, serverScript, "probe", ""))
		if err == nil {
			err = g.awaitCommit(a, false).wait(ctx)
		}
		if err == nil {
			err = outwaitReadLeases(ctx, time.Now())
		}
		if err != nil {
			return err
		}
		s.logger.InfoContext(ctx, "sale: Redis has restarted or failed over, and has lost nothing", "sale", g.sale, "segment", g.index)
	} else if s.mayHaveLostWrites(ctx, g, t.server) {
		if err := h.halt(ctx); err != nil {
			return err
		}
		verdict = "distrust"
	}
	_, err = answerOf(g.send(ctx, !h.database, serverScript, verdict, server))
	return err
}

func (h *handle) halt(ctx context.Context) error {
	home, err := h.home().currentSummary(ctx)
	if err != nil || home.settings.unsealedStage() == StageEnded || home.stage.gone() {
		return err
	}
	_, err = h.revise(ctx, home.settings, func(s *Settings) error { s.moveTo(StageHalted); return nil })
	if err == nil && home.stage != StageHalted {
		h.shop.logger.ErrorContext(ctx, "sale: halted, because Redis has restarted and may have lost orders, "+
			"and the sale has no database; check the orders, then resume it", "sale", h.id)
	}
	return err
}

// mayHaveLostWrites tells a restart from a promotion, or the move of a Cluster's slot. A
// replica has every change that was reported, since each waited for it. So has the server
// that a slot was moved to, and one that syncs every write to disk.
func (s *Shop) mayHaveLostWrites(ctx context.Context, g *segment, checkedID string) bool {
	reply, _ := s.redis.Do(ctx, g.keys[0], "info", "all") // a server that does not say may have
	info, _ := reply.(string)
	if process := trust.ParseInfo(info).RunID; process != "" && strings.Contains(checkedID, process) {
		return false // only its replication id has changed
	}
	// Redis 6 does not count these bytes, but there only a promotion sets the second offset.
	_, value, counted := strings.Cut(info, "total_net_repl_input_bytes:")
	if !counted {
		_, value, _ = strings.Cut(info, "second_repl_offset:")
	}
	var received int64
	_, _ = fmt.Sscan(value, &received)
	return received <= 0 && !strings.Contains(info, "cmdstat_restore-asking:") && !s.syncsEveryWrite(g)
}

// syncsEveryWrite reports whether the segment's server has each write on disk before it
// answers. A server that does not say is taken not to.
func (s *Shop) syncsEveryWrite(g *segment) bool {
	ctx, cancel := context.WithTimeout(s.life, time.Second)
	defer cancel()
	reply, _ := s.redis.Do(ctx, g.keys[0], "config", "get", "*append*")
	config, _ := reply.(map[any]any)
	if list, ok := reply.([]any); ok { // the older protocol has no maps
		config = map[any]any{}
		for i := 1; i < len(list); i += 2 {
			config[list[i-1]] = list[i]
		}
	}
	return config["appendonly"] == "yes" && config["appendfsync"] == "always" && config["no-appendfsync-on-rewrite"] == "no"
}
