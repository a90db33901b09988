package sale

import "context"

// Resend offers a group every order and restock of the sale again, as they now
// are. It refills a consumer's tables after they have lost data. For [DatabaseGroup] it
// stores what the database lacks before it returns, and the sale stands still meanwhile.
func (s *Shop) Resend(ctx context.Context, id, group string) error {
	if group == DatabaseGroup {
		return s.reload(ctx, id)
	}
	return s.changeGroup(ctx, id, group, "resend")
}

// ForgetGroup removes a group that has no workers any more, so that the sale no
// longer keeps events for it.
func (s *Shop) ForgetGroup(ctx context.Context, id, group string) error {
	return s.changeGroup(ctx, id, group, "forget")
}

func (s *Shop) changeGroup(ctx context.Context, id, group, verb string) error {
	if err := checkGroup(group); err != nil {
		return err
	}
	return s.withSale(ctx, id, func(h *handle) error {
		return each(h.segments, func(_ int, g *segment) error {
			_, err := run[int64](ctx, g, changeGroupScript, group, verb)
			return err
		})
	})
}

// reload returns once the sale has been loaded again, in a new epoch.
func (s *Shop) reload(ctx context.Context, id string) error {
	if !s.hasDatabase() {
		return ErrNoDatabase
	}
	var first string
	return s.withSale(ctx, id, func(h *handle) error {
		if _, err := h.home().currentSummary(ctx); err != nil || first != "" && first != h.epoch {
			return err
		}
		first = h.epoch
		l := s.newLoading(id)
		l.repair = true
		return orAgain(s.share(ctx, "repair "+h.epoch, func(ctx context.Context) error { return l.run(ctx, h.epoch, nil) }))
	})
}

func checkGroup(group string) error {
	if group == "" || len(group) > MaxIDLength || !isBase64URL(group, len(group)) {
		return invalid("the group %.140q must be 1 to %d letters, digits, '-' and '_'", group, MaxIDLength)
	}
	return nil
}
