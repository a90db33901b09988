package sale

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
)

// logEntry is the changes that one script made.
type logEntry struct {
	Position
	taken, total int64 // as differences
	changes      []Event
}

// logTail is consecutive entries of a log.
type logTail struct {
	after   Position // the entry before the first
	entries []logEntry
}

func (t logTail) end() Position {
	if len(t.entries) == 0 {
		return t.after
	}
	return t.entries[len(t.entries)-1].Position
}

func (t logTail) has(p Position) bool {
	i := p.Index - t.after.Index - 1
	return i >= 0 && i < int64(len(t.entries)) && t.entries[i].Position == p
}

// decodeTail reads a tail as log.lua describes it. It stops at a gap.
func (g *segment) decodeTail(reply any) (logTail, error) {
	texts, err := textsOf(as[[]any](reply))
	if err != nil || len(texts)%5 != 2 {
		return logTail{}, unexpected(reply)
	}
	number := func(text string) int64 { n, _ := strconv.ParseInt(text, 10, 64); return n } // the script wrote them
	tail := logTail{after: Position{number(texts[0]), texts[1]}}
	for fields := range slices.Chunk(texts[2:], 5) {
		e := logEntry{Position{number(fields[0]), fields[1]}, number(fields[2]), number(fields[3]), nil}
		if e.Index != tail.end().Index+1 {
			break
		}
		if e.changes, err = g.decodeChanges(fields[4]); err != nil {
			return logTail{}, fmt.Errorf("%w: %w", errDiverged, err)
		}
		tail.entries = append(tail.entries, e)
	}
	return tail, nil
}

// decodeChanges returns what the database is to store of an entry's records.
func (g *segment) decodeChanges(records string) (changes []Event, err error) {
	changes = make([]Event, 0, countRecords(records))
	g.decodeRecords(records, func(change Event, _, _ string, unreadable error) {
		if unreadable != nil {
			err = unreadable
		} else if change.Change == nil || g.index == 0 { // the other segments only have copies of the settings
			changes = append(changes, change)
		}
	})
	return changes, err
}

// logState is what store.lua reads.
type logState struct {
	unstored logTail // it follows the database's latest entry
	present  []bool  // for each commitWait, whether the log has its entry
	server   string
}

// readLog tells Redis where the database is, unless latest is nil, and reads what follows.
func (g *segment) readLog(ctx context.Context, latest *Position, waiting []*commitWait) (logState, error) {
	latest, most := cmp.Or(latest, &Position{Index: -1}), 0
	if g.shop.hasDatabase() {
		most = commitSize
	}
	args := append(make([]any, 0, 3+2*len(waiting)), latest.Index, latest.Mark, most)
	for _, c := range waiting {
		args = append(args, c.head.Index, c.head.Mark)
	}
	a, err := answerOf(g.send(ctx, false, storeScript, args...))
	if err != nil {
		return logState{}, err
	}
	if a.value == "diverged" {
		return logState{}, errDiverged
	}
	reply, _ := a.value.([]any)
	if len(reply) != 2 {
		return logState{}, unexpected(a.value)
	}
	flags, _ := reply[0].(string)
	if len(flags) != len(waiting) {
		return logState{}, unexpected(a.value)
	}
	state := logState{server: a.source.server}
	for _, flag := range flags {
		state.present = append(state.present, flag == '1')
	}
	if state.unstored, err = g.decodeTail(reply[1]); err != nil {
		return logState{}, err
	}
	if most > 0 && len(state.unstored.entries) == 0 && a.head.Index > a.stored {
		return logState{}, errDiverged // someone else has trimmed the log
	}
	return state, nil
}

// tailAfter joins the entries that came with the waiting answers. It reports false unless they
// follow stored without a gap, and together with it are all that anyone waits for.
func tailAfter(stored logTail, waiting []*commitWait) (next logTail, complete bool) {
	slices.SortFunc(waiting, func(a, b *commitWait) int { return cmp.Compare(a.head.Index, b.head.Index) })
	next.after = stored.end()
	for _, c := range waiting {
		if c.logged.after == next.end() {
			next.entries = append(next.entries, c.logged.entries...)
		}
	}
	return next, len(next.entries) > 0 && next.size() <= commitSize &&
		!slices.ContainsFunc(waiting, func(c *commitWait) bool { return c.compare || !stored.has(c.head) && !next.has(c.head) })
}

// size counts the changes.
func (t logTail) size() (n int) {
	for _, e := range t.entries {
		n += len(e.changes)
	}
	return n
}

func (g *segment) commitOf(tail logTail) *Commit {
	commit := &Commit{
		Sale: g.handle.info(), Epoch: g.epoch, Logs: []LogRange{{g.index, tail.after, tail.end()}}, Changes: make([]Event, 0, tail.size()),
	}
	for _, e := range tail.entries {
		commit.Taken, commit.Total, commit.Changes = commit.Taken+e.taken, commit.Total+e.total, append(commit.Changes, e.changes...)
	}
	return commit
}
