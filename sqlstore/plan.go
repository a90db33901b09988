package sqlstore

import (
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// plan is one round's decisions, and the writes that they call for.
type plan struct {
	poll time.Duration
	// patient leaves to the next round a claim that expired rows may be blocking.
	patient bool

	expired                    []key
	granting, placing, leaving []*acquisition
}

// skipsReaders is true for a reader until it has seen a semaphore in its line.
// Only then does it matter how many readers are ahead.
func (a *acquisition) skipsReaders() bool { return a.Limit == store.Unlimited && !a.whole }

// viewsOf returns, for each name, a view wide enough for all attempts on it.
func viewsOf(attempts []*acquisition) []view {
	views, position := make([]view, 0, len(attempts)), make(map[string]int, len(attempts))
	for _, a := range attempts {
		limit, ticket := int64(store.Unlimited), int64(anyTicket)
		if a.skipsReaders() {
			limit--
		} else if a.ticket != 0 {
			ticket = a.ticket
		}
		i, known := position[a.Name]
		if !known {
			i = len(views)
			position[a.Name], views = i, append(views, view{name: a.Name})
		}
		views[i].limit, views[i].ticket = max(views[i].limit, limit), max(views[i].ticket, ticket)
	}
	return views
}

// look reads the lines of attempts, and decides each.
func (p *plan) look(db session, attempts []*acquisition) error {
	var awake []*acquisition
	var own []key
	for _, a := range attempts {
		if a.asleep {
			a.asleep, p.placing = false, append(p.placing, a)
			continue
		}
		if awake = append(awake, a); a.skipsReaders() {
			own = append(own, keyOf(a.Claim))
		}
	}
	if len(awake) == 0 {
		return nil
	}
	rows, err := db.read(viewsOf(awake), own)
	if err != nil {
		return err
	}
	lines := p.lines(rows)
	for _, a := range awake {
		p.decide(a, lines[a.Name])
	}
	return nil
}

// lines sorts rows by name, and notes those that have expired.
func (p *plan) lines(rows []row) map[string]queue {
	for _, r := range rows {
		if r.expired() {
			p.expired = append(p.expired, r.key)
		}
	}
	lines := make(map[string]queue, len(rows))
	for rows := range byName(rows) {
		// Any other expired row may have a renewal that is about to commit.
		name := rows[0].name
		lines[name] = newQueue(rows, func(r row) bool { return r.expired() && r.state == ending })
	}
	return lines
}

func (p *plan) decide(a *acquisition, q queue) {
	if a.skipsReaders() && slices.ContainsFunc(q.rows, func(r row) bool { return r.limit > 1 && r.limit < store.Unlimited }) {
		a.whole = true
		return
	}
	i := q.find(a.ID)
	switch {
	case i < 0 && (a.Queue || q.hasRoom(a.Limit)):
		a.join = true
		return
	case i >= 0 && q.rows[i].expired():
		return // it joins again once the row is deleted
	case i >= 0 && i < q.admitted && q.rows[i].state != ending:
		p.grant(a, q.rows[i])
		return
	case p.patient && slices.ContainsFunc(q.rows, row.expired):
		return
	}
	a.state = store.State{Retry: p.pause(a, q, i), Left: q.left()}
	if i < 0 {
		a.settled = true
		return
	}
	own := q.rows[i]
	switch a.ticket = own.ticket; {
	case own.state == ending: // broken before its client heard of the grant
		a.settled = true
	case !a.Queue:
		p.leaving = append(p.leaving, a)
	case own.state == joined || own.left() < placeLease(a.Claim)*2/3:
		p.placing = append(p.placing, a)
	default:
		a.settled = true
	}
}

func (p *plan) grant(a *acquisition, own row) {
	a.ticket = own.ticket
	a.state = store.State{Fence: own.fence(), Spare: store.FenceBlock - 1, Since: a.joinedAt, TTL: a.TTL}
	if a.settled = a.first && a.wrote && own.state == joined; !a.settled {
		p.granting = append(p.granting, a)
	}
}

// pause is when the claim at position i should look again: soon if the name has
// just changed hands, and later the further back it stands.
func (p *plan) pause(a *acquisition, q queue, i int) time.Duration {
	first := min(max(q.rows[0].age()/8, quickestPoll), p.poll)
	return min(first*time.Duration(1+min(max(i-q.admitted, 0), 4)), placeLease(a.Claim)/3)
}

// carryOut settles each attempt whose write finds its row.
func (p *plan) carryOut(db session) error {
	if _, err := db.delete(p.expired, isDead); err != nil {
		return err
	}
	if err := prolongAll(db, p.granting, held, grantLease); err != nil {
		return err
	}
	if err := prolongAll(db, p.placing, waiting, placeLease); err != nil {
		return err
	}
	var keys []key
	for _, a := range p.leaving {
		keys = append(keys, keyOf(a.Claim))
	}
	_, err := db.delete(keys, "state < 2")
	for _, a := range p.leaving {
		a.settled = err == nil
	}
	return err
}

func prolongAll(db session, attempts []*acquisition, to state, lease func(*store.Claim) time.Duration) error {
	changes := make([]*change, len(attempts))
	for i, a := range attempts {
		a.wrote, changes[i] = true, &change{key: keyOf(a.Claim), ticket: a.ticket, lease: lease(a.Claim)}
	}
	if err := db.prolong(changes, to); err != nil {
		return err
	}
	for i, a := range attempts {
		a.settled, a.state.Since = changes[i].err == nil, changes[i].sent
	}
	return nil
}
