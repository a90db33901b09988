package sqlstore

import (
	"slices"
	"strconv"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// plan is one round's decisions, and the writes that they call for.
type plan struct {
	// A waiter's pause between two looks is from quickestPoll to poll.
	quickestPoll, poll time.Duration
	// awaitsCleanup leaves to the next round a claim that expired rows may be blocking.
	awaitsCleanup bool

	expired                                    []string // ids
	granting, refreshing, leaving, reinserting []*acquisition
}

// farBack is how many waiters from the front a claim polls less often.
const farBack = 4

// depthFor is how many rows show whether a claim is admitted under this limit,
// and if not, whether it is far back.
func depthFor(limit int) int {
	if limit == store.Unlimited {
		limit = 1 // the first row that is no reader's
	}
	return min(limit, wholeLine-farBack) + farBack
}

// look reads the heads of the lines of attempts, and decides each.
func (p *plan) look(db session, attempts []*acquisition) error {
	var awake []*acquisition
	var own []string
	depthOf := map[string]int{}
	for _, a := range attempts {
		if a.refreshOnly {
			a.refreshOnly, p.refreshing = false, append(p.refreshing, a)
			continue
		}
		awake, own = append(awake, a), append(own, a.ID)
		depthOf[a.Name] = max(depthOf[a.Name], a.depth, depthFor(a.Limit))
	}
	if len(awake) == 0 {
		return nil
	}
	rows, err := db.heads(depthOf, own)
	if err != nil {
		return err
	}
	// An expired row counts until it is deleted: a renewal or a transfer may be about to commit.
	for _, r := range rows {
		if r.expired() {
			p.expired = append(p.expired, r.id)
		}
	}
	heads := make(map[string]lineHead, len(depthOf))
	for rows := range eachLine(rows) {
		name := rows[0].name
		heads[name] = newLineHead(rows, depthOf[name])
	}
	for _, a := range awake {
		p.decide(a, heads[a.Name])
	}
	return nil
}

func (p *plan) decide(a *acquisition, q lineHead) {
	if q.hadExpired {
		a.depth = wholeLine // the next look, if any, finds all that died together
	}
	var own row
	i, found := q.find(a.ID)
	if found {
		own = q.rows[i]
	}
	admitted := q.admits(i, a.Limit) && own.state != ending
	switch {
	case found && own.seq <= a.record.floor.Load() && own.state != ending:
		// The counter was set back, so this sequence number would repeat a fence.
		p.reinserting = append(p.reinserting, a)
		return
	case found && own.expired():
		return // it joins again once the row is deleted
	case admitted && !q.complete(i, a.Limit):
		a.depth = max(a.depth, depthFor(q.smallest(i, a.Limit)))
		return
	case !found && (a.Queue || admitted):
		a.join = true
		return
	case admitted:
		a.grant(own.seq)
		p.granting = append(p.granting, a)
		return
	case p.awaitsCleanup && slices.ContainsFunc(q.rows, row.expired):
		return
	}
	a.state = store.State{Retry: p.pause(a, q, i), Left: q.left(a.Limit)}
	switch a.seq = own.seq; {
	case !found || own.state == ending: // a try, or broken before its client heard of the grant
		a.settled = true
	case !a.Queue:
		p.leaving = append(p.leaving, a)
	case own.left() < waiterLease(a.Claim)*2/3:
		p.refreshing = append(p.refreshing, a)
	default:
		a.settled = true
	}
}

// quickestPoll is shorter on SQLite, where a look costs no round trip and burdens no server.
func (s session) quickestPoll() time.Duration {
	if s.Dialect == SQLite {
		return quickestPoll / 8
	}
	return quickestPoll
}

// pause is when the claim at position i should look again: soon if the name has
// just changed hands, and later if it stands far back.
func (p *plan) pause(a *acquisition, q lineHead, i int) time.Duration {
	pause := min(max(q.rows[0].age()/8, p.quickestPoll), p.poll)
	if i-q.admitted >= farBack {
		pause *= 1 + farBack
	}
	return min(pause, waiterLease(a.Claim)/3)
}

// execute settles each attempt whose write finds its row.
func (p *plan) execute(db session) error {
	if _, err := db.delete(p.expired, isDead); err != nil {
		return err
	}
	for _, a := range p.reinserting {
		if _, err := db.delete([]string{a.ID}, "state < 3 AND ticket <= "+strconv.FormatInt(a.record.floor.Load(), 10)); err != nil {
			return err
		}
	}
	if err := prolongAll(db, p.granting, held, grantLease); err != nil {
		return err
	}
	if err := prolongAll(db, p.refreshing, waiting, waiterLease); err != nil {
		return err
	}
	_, err := db.delete(collect(p.leaving, func(a *acquisition) string { return a.ID }), "state = 1")
	for _, a := range p.leaving {
		a.settled = err == nil
	}
	return err
}

func prolongAll(db session, attempts []*acquisition, to state, lease func(*store.Claim) time.Duration) error {
	changes := make([]*change, len(attempts))
	for i, a := range attempts {
		a.wrote, changes[i] = true, &change{Claim: a.Claim, seq: a.seq, lease: lease(a.Claim)}
	}
	if err := db.prolong(changes, to); err != nil {
		return err
	}
	for i, a := range attempts {
		a.settled, a.state.Since = changes[i].err == nil, changes[i].sent
	}
	return nil
}
