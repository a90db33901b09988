package sale

import "context"

// Resend offers a group every order and restock of the sale again, as they now
// are. It refills a consumer's tables after they have lost data.
func (s *Shop) Resend(ctx context.Context, id, group string) error {
	return s.regroup(ctx, id, group, "resend")
}

// ForgetGroup removes a group that has no workers any more, so that the sale no
// longer keeps events for it.
func (s *Shop) ForgetGroup(ctx context.Context, id, group string) error {
	return s.regroup(ctx, id, group, "forget")
}

func (s *Shop) regroup(ctx context.Context, id, group, verb string) error {
	if err := checkGroup(group); err != nil {
		return err
	}
	return s.withSale(ctx, id, func(l *listing) error {
		if err := s.vet(ctx, l); err != nil {
			return err
		}
		return each(l.segments, func(_ int, g *segment) error {
			_, err := s.count(ctx, g, regroupScript, group, verb)
			return err
		})
	})
}

func checkGroup(group string) error {
	if group == "" || len(group) > MaxIDLength || !isWord(group, len(group)) {
		return invalid("the group %.140q must be 1 to %d letters, digits, '-' and '_'", group, MaxIDLength)
	}
	return nil
}
