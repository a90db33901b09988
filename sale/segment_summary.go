package sale

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
)

// counts is where the units of a segment, or of an item, are.
type counts struct{ available, held, sold, writtenOff int64 }

// summary is a segment's state at one moment. Callers may share one, so it is read-only.
type summary struct {
	// settings has no incarnation if the state hash has none.
	settings     Settings
	format       string
	epoch        string
	stage, was   Stage // was is the stage before loading began
	keys         int64 // how many of the segment's keys exist
	partial      bool  // loading has emptied it
	database     bool
	moreDue      bool // not all due holds have been expired yet
	now          time.Time
	lease        time.Time // until when the process that loads it may be counted on
	changed      time.Time // of the settings
	nextDeadline time.Time

	server, presentServer string // the ids of the server that was last checked, and of the one that answered
	head                  Position
	stored                Position // its index is -1 if no database has ever had the segment

	counts
	total           int64 // the whole sale's stock and restocks, in the home segment
	returned        int64 // all the units that ever came back or were added
	orders, events  int64
	parked          int64
	refusedRestocks int64 // see restock.lua
	items           map[int]counts
	sent, received  map[int]int64    // cumulative, by the other segment
	backlogs        map[string]int64 // by group
}

// whole reports whether the segment has all its keys and contents. Format 1 had no marks.
func (t *summary) whole() bool {
	keys := int64(len(keyNames))
	if t.format == "1" {
		keys--
	}
	return t.format != "" && t.keys >= keys && !t.partial
}

// stateHash reads a state hash, and remembers whether every number was one.
type stateHash struct {
	values map[string]string
	valid  bool
}

func (f *stateHash) number(name string) int64 {
	text, present := f.values[name]
	if !present {
		return 0
	}
	n, err := strconv.ParseInt(text, 10, 64)
	f.valid = f.valid && err == nil
	return n
}

func decodeSummary(sale, reply string) (*summary, error) {
	f := stateHash{values: make(map[string]string, 40), valid: true}
	for rest := reply; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "\x00")
		f.values[name], rest, _ = strings.Cut(rest, "\x00")
	}
	text, number := f.values, f.number
	t := &summary{
		format: text["format"], epoch: text["epoch"], stage: Stage(text["stage"]), was: Stage(text["was"]),
		keys: number("keys"), partial: text["partial"] != "", database: text["database"] == "1", moreDue: text["more_due"] == "1",
		now: timeOf(number("now")), lease: timeOf(number("lease")), changed: timeOf(number("changed")),
		nextDeadline: timeOf(number("next_deadline")), server: text["server"],
		head: Position{number("position"), text["mark"]}, stored: Position{number("stored"), text["stored_mark"]},
		counts: counts{number("available"), number("held"), number("sold"), number("written_off")},
		total:  number("total"), returned: number("returned"), orders: number("orders"), events: number("events"), parked: number("parked"),
		refusedRestocks: number("refused_restocks"), backlogs: map[string]int64{},
	}
	switch {
	case t.format != "" && t.format != "1" && t.format != "2":
		return nil, fmt.Errorf("sale: %q is stored in format %q, which needs a later release", sale, t.format)
	case t.format == "1":
		t.settings = f.settingsOfFormat1(sale)
	case text["settings"] != "":
		f.valid = json.Unmarshal([]byte(text["settings"]), &t.settings) == nil && f.valid
	}
	if text["stored"] == "" {
		t.stored.Index = -1
	} else if t.backlogs[DatabaseGroup] = 0; t.stored.Index < number("last_change") {
		t.backlogs[DatabaseGroup] = max(1, t.events-number("stored_events"))
	}
	f.readNumbered(t)
	if n := t.settings.Segments; !f.valid || t.settings.Incarnation != "" && (n < 1 || n > MaxSegments) {
		return nil, unexpected(reply)
	}
	return t, nil
}

func (f *stateHash) settingsOfFormat1(sale string) Settings {
	spec := Spec{
		ID: sale, Stock: f.number("stock"), PerBuyer: f.number("per_buyer"), Segments: int(f.number("segments")),
		Opens: timeOf(f.number("opens")), Closes: timeOf(f.number("closes")), Hold: time.Duration(f.number("hold")) * time.Millisecond,
	}
	stage := Stage(f.values["gate"])
	if stage == "barred" {
		stage = StageEnded
	}
	return Settings{Info: Info{Spec: spec, Incarnation: f.values["incarnation"], Created: timeOf(f.number("created"))}, Stage: stage}
}

// readNumbered reads the fields that are named KIND:NAME.
func (f *stateHash) readNumbered(t *summary) {
	for field, value := range f.values {
		kind, name, found := strings.Cut(field, ":")
		if !found {
			continue
		}
		index, _ := strconv.Atoi(name)
		switch kind {
		case "sent":
			t.sent = with(t.sent, index, f.number(field))
		case "received":
			t.received = with(t.received, index, f.number(field))
		case "done":
			t.backlogs[name] += max(0, t.events-f.number(field))
		case "resend":
			t.backlogs[name] += max(1, t.orders)
		case "item":
			var c counts
			_, err := fmt.Sscanf(value, itemFormat, &c.available, &c.held, &c.sold, &c.writtenOff)
			t.items, f.valid = with(t.items, index, c), f.valid && err == nil
		}
	}
}

// itemFormat is that of an item's counts in the state hash.
const itemFormat = "%d,%d,%d,%d"

// with sets a key in a map that may be nil.
func with[V any](m map[int]V, key int, value V) map[int]V {
	if m == nil {
		m = map[int]V{}
	}
	m[key] = value
	return m
}

// summaryRequest goes through a lane, so that a crowd that asks at once costs one script.
type summaryRequest struct {
	segment *segment
	summary *summary
	err     error
}

func (r *summaryRequest) Route() string { return r.segment.route }

type summaryCodec struct{}

// Encode leaves the expiries that the script logs to the workers.
func (summaryCodec) Encode(requests []*summaryRequest) redisio.Call {
	return requests[0].segment.callWithNotice(summaryScript, 0, false)
}

func (summaryCodec) Decode(requests []*summaryRequest, result redisio.Result) {
	var t *summary
	reply, err := replyOf[string](result)
	if err == nil {
		t, err = decodeSummary(requests[0].segment.sale, reply)
	}
	if err == nil {
		t.presentServer = result.Epoch
	}
	for _, request := range requests {
		request.summary, request.err = t, err
	}
}

// summary expires the segment's due holds and reads it, whatever its epoch. It waits for
// neither the replicas nor the database, so nothing may be promised on its word alone.
func (g *segment) summary(ctx context.Context) (*summary, error) {
	for {
		request := &summaryRequest{segment: g}
		if _, err := g.shop.summaries.Do(ctx, request); err != nil {
			return nil, err
		}
		if request.err != nil || !request.summary.moreDue {
			return request.summary, request.err
		}
	}
}

// currentSummary is summary for a segment that must be the one that its handle knows.
func (g *segment) currentSummary(ctx context.Context) (*summary, error) {
	t, err := g.summary(ctx)
	switch {
	case err != nil:
		return nil, err
	case t.epoch != g.epoch || t.stage == stageLoading:
		return nil, errStale
	case !t.whole():
		return nil, ErrDamaged
	}
	g.handle.learn(t.settings)
	return t, nil
}

// checkedSummary is currentSummary on a server that has been checked.
func (g *segment) checkedSummary(ctx context.Context) (*summary, error) {
	t, err := g.currentSummary(ctx)
	if err == nil {
		err = g.checkServer(t.server, t.presentServer)
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

// summaries is a summary of each segment. They are taken at slightly different moments.
type summaries []*summary

// allSummaries leaves nil for each segment that it returns an error for.
func (h *handle) allSummaries(ctx context.Context) (summaries, error) {
	all := make(summaries, len(h.segments))
	err := each(h.segments, func(i int, g *segment) (err error) {
		all[i], err = g.checkedSummary(ctx)
		return err
	})
	if err == nil && all[0].settings.Stage.gone() {
		err = errStale
	}
	return all, err
}

func (all summaries) sum(of func(*summary) int64) (sum int64) {
	for _, t := range all {
		sum += of(t)
	}
	return sum
}

func (all summaries) held() int64 { return all.sum(func(t *summary) int64 { return t.held }) }
func (all summaries) sold() int64 { return all.sum(func(t *summary) int64 { return t.sold }) }
func (all summaries) writtenOff() int64 {
	return all.sum(func(t *summary) int64 { return t.writtenOff })
}
func (all summaries) returned() int64 { return all.sum(func(t *summary) int64 { return t.returned }) }
func (all summaries) events() int64   { return all.sum(func(t *summary) int64 { return t.events }) }
func (all summaries) total() int64    { return all[0].total - all.writtenOff() }

// free counts units in transit too, which no segment has available.
func (all summaries) free() int64 { return all.total() - all.held() - all.sold() }

// stageBeforeLoading is the stage at which the segment last was, or "absent".
func (t *summary) stageBeforeLoading() Stage {
	if t.stage == stageLoading {
		return t.was
	}
	return cmp.Or(t.stage, stageAbsent)
}
