package sale

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
)

// logTail is what store.lua reads: the end of a log, as far as the database lacks it.
type logTail struct {
	server  string
	present []bool // for each commitWait, whether the log has its entry

	stored, end  Position // the database's latest entry, and the last that was read
	taken, total int64    // what the entries between them add
	changes      []Event
}

// readLog tells Redis where the database is, unless latest is nil, and reads what follows.
func (g *segment) readLog(ctx context.Context, latest *Position, waiting []*commitWait) (logTail, error) {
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
		return logTail{}, err
	}
	if a.value == "diverged" {
		return logTail{}, errDiverged
	}
	texts, err := textsOf(as[[]any](a.value))
	if err != nil || len(texts)%5 != 2 || len(texts[0]) != len(waiting) {
		return logTail{}, unexpected(a.value)
	}
	tail := logTail{server: a.source.server, stored: Position{a.stored, texts[1]}}
	for _, flag := range texts[0] {
		tail.present = append(tail.present, flag == '1')
	}
	if err := g.decodeEntries(texts[2:], &tail); err != nil {
		return logTail{}, fmt.Errorf("%w: %w", errDiverged, err)
	}
	if most > 0 && tail.end == tail.stored && a.head.Index > a.stored {
		return logTail{}, errDiverged // someone else has trimmed the log
	}
	return tail, nil
}

// decodeEntries adds to tail the entries that follow its stored one without a gap.
func (g *segment) decodeEntries(texts []string, tail *logTail) (err error) {
	number := func(text string) int64 { n, _ := strconv.ParseInt(text, 10, 64); return n } // the script wrote them
	tail.end = tail.stored
	for entry := range slices.Chunk(texts, 5) {
		position, taken, total, records := Position{number(entry[0]), entry[1]}, number(entry[2]), number(entry[3]), entry[4]
		if position.Index != tail.end.Index+1 {
			break
		}
		tail.end, tail.taken, tail.total = position, tail.taken+taken, tail.total+total
		tail.changes = slices.Grow(tail.changes, countRecords(records))
		g.decodeRecords(records, func(change Event, _, _ string, unreadable error) {
			if unreadable != nil {
				err = unreadable
			} else if change.Change == nil || g.index == 0 { // the other segments only have copies of the settings
				tail.changes = append(tail.changes, change)
			}
		})
	}
	return err
}
