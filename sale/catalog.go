package sale

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
)

// These keys follow the prefix. Each is a set of "INCARNATION ID", so that a late removal
// cannot hide a newer sale. They have a byte that no lock name has, since locks may share the prefix.
const (
	catalogKey = "\xffsales"
	// deletionsKey is where format 1 left the deletions that the database had yet to hear of.
	deletionsKey = "\xffdeleted"
)

func (s *Shop) onSet(ctx context.Context, key string, args ...any) redisio.Result {
	key = s.policy.Prefix + key
	call := catalogScript.Call(1 + len(args))
	call.Key(&key)
	call.Args(args...)
	return s.redis.Run(ctx, call, false)
}

func member(sale Info) string { return sale.Incarnation + " " + sale.ID }

func (s *Shop) catalogAdd(ctx context.Context, sale Info) error {
	_, err := replyOf[int64](s.onSet(ctx, catalogKey, "SADD", member(sale)))
	return err
}

func (s *Shop) catalogRemove(ctx context.Context, sale Info) error {
	_, err := replyOf[int64](s.onSet(ctx, catalogKey, "SREM", member(sale)))
	return err
}

// Sales returns the ids of the sales, sorted.
func (s *Shop) Sales(ctx context.Context) (ids []string, err error) {
	err = s.retry(ctx, func() (err error) {
		ids, err = textsOf(replyOf[[]any](s.onSet(ctx, catalogKey, "SMEMBERS")))
		return err
	})
	if err != nil {
		return nil, err
	}
	for i := range ids {
		_, ids[i], _ = strings.Cut(ids[i], " ")
	}
	slices.Sort(ids)
	listed := ids
	for id := range s.handles.Range {
		if _, found := slices.BinarySearch(listed, id.(string)); !found && s.relist(ctx, id.(string)) {
			ids = append(ids, id.(string))
		}
	}
	ids = append(ids, s.storedSales(ctx)...)
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

// storedSales adds the sales that Redis may have lost. While the database is down an
// operator still needs the list, and those sales could not be used anyway.
func (s *Shop) storedSales(ctx context.Context) []string {
	if !s.hasDatabase() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	ids, _ := s.database().Sales(ctx, s.policy.Prefix)
	return ids
}

// relist deals with a sale that the shop has used and the catalog lacks. Either it was
// deleted, or the catalog was lost and workers would never find it.
func (s *Shop) relist(ctx context.Context, id string) bool {
	home, err := s.segment(id, 0, "").summary(ctx)
	switch {
	case err != nil:
		return false
	case home.keys == 0 && s.hasDatabase(): // the database lists it if it is lost
		s.handles.Delete(id)
		return false
	case home.keys == 0:
		return errors.Is(s.notInRedis(id, home), ErrRecovering)
	default:
		return home.whole() && !home.stage.gone() && s.catalogAdd(ctx, home.settings.Info) == nil
	}
}
