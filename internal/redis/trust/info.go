package trust

import (
	"strconv"
	"strings"
	"time"
)

// Eviction is which keys a server drops when it is full.
type Eviction string

// The kinds of eviction. Markers store these words.
const (
	EvictsNothing Eviction = "none"
	// EvictsExpiring drops only keys that have a TTL, as held locks do.
	EvictsExpiring Eviction = "volatile"
	EvictsAnything Eviction = "allkeys"
)

// lateAfter is the lag, in seconds, of a replica that has missed its report,
// which it sends every second.
const lateAfter = 2

// Info is what a server says of itself in its answer to INFO.
type Info struct {
	// RunID changes at a restart. ReplID changes at a promotion, but not only then.
	RunID, ReplID string
	// WasReplica is set if the server has taken over another's history.
	WasReplica bool
	// Role is "master" for a primary.
	Role   string
	Uptime time.Duration

	// Connected counts the replicas, also those that are still syncing, and
	// Responsive those that can be expected to acknowledge a write.
	Connected, Responsive int
	// Tools counts what syncs and acknowledges as a replica does, but is never promoted.
	Tools int
	// Offset is how far the server's stream of writes has got.
	Offset int64
	// Resyncs counts the replicas that came with a history which the server could not
	// continue. One that has been a primary meanwhile is among them; a tool is not.
	Resyncs int64

	Eviction Eviction
	// Evicted is how many keys the server has evicted, or -1 if it does not say.
	Evicted int64
	// Flushed is set if the section commandstats shows a FLUSHALL, FLUSHDB or SWAPDB.
	Flushed bool
}

// ParseInfo reads any of INFO's sections.
func ParseInfo(text string) Info {
	info := Info{Eviction: EvictsNothing, Evicted: -1}
	var limited bool
	var policy string
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		switch name {
		case "run_id":
			info.RunID = value
		case "master_replid":
			info.ReplID = value
		case "master_replid2":
			info.WasReplica = strings.Trim(value, "0") != ""
		case "role":
			info.Role = value
		case "uptime_in_seconds":
			info.Uptime = time.Duration(number(value)) * time.Second
		case "master_repl_offset":
			info.Offset = number(value)
		case "sync_partial_err":
			info.Resyncs = number(value)
		case "cmdstat_flushall", "cmdstat_flushdb", "cmdstat_swapdb":
			// A command that was only ever refused is listed too.
			info.Flushed = info.Flushed || !strings.HasPrefix(value, "calls=0,")
		case "maxmemory":
			limited = value != "0"
		case "maxmemory_policy":
			policy = value
		case "evicted_keys":
			info.Evicted = number(value)
		default:
			if r, ok := parseReplica(name, value); ok {
				info.addReplica(r)
			}
		}
	}
	// Managed services hide their limit, or their policy too, and do evict.
	limited = limited || !strings.Contains(text, "\nmaxmemory:")
	switch {
	case !limited || policy == "noeviction" || policy == "" && info.RunID == "":
	case policy == "" || strings.HasPrefix(policy, "volatile"):
		info.Eviction = EvictsExpiring
	default:
		info.Eviction = EvictsAnything
	}
	return info
}

// number reads anything else as zero.
func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

// replica is a line such as slave0:ip=10.0.0.2,port=6379,state=online,offset=14,lag=0.
type replica struct {
	isTool, online, late bool
	// offset is how far it has acknowledged the stream of writes.
	offset int64
}

func parseReplica(name, line string) (r replica, ok bool) {
	if !strings.HasPrefix(name, "slave") || !strings.HasPrefix(line, "ip=") {
		return r, false
	}
	for field := range strings.SplitSeq(line, ",") {
		switch name, value, _ := strings.Cut(field, "="); name {
		case "port":
			// A tool listens on no port. A proxy that hides a real replica shows no address either.
			r.isTool = value == "0" && !strings.HasPrefix(line, "ip=0.0.0.0,")
		case "state":
			r.online = value == "online"
		case "offset":
			r.offset = number(value)
		case "lag":
			r.late = number(value) >= lateAfter
		}
	}
	return r, true
}

func (i *Info) addReplica(r replica) {
	switch {
	case !r.isTool:
		if i.Connected++; r.online && !r.late {
			i.Responsive++
		}
	case r.online:
		i.Tools++
	}
}

// ReplicasAt counts the replicas in an answer to INFO that have acknowledged the
// writes up to offset. Unlike WAIT, it leaves out tools.
func ReplicasAt(text string, offset int64) (count int) {
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		if r, ok := parseReplica(name, value); ok && !r.isTool && r.online && r.offset >= offset {
			count++
		}
	}
	return count
}

// Epoch returns a text that every client reads alike, and that changes at a
// restart or a promotion. It is empty if the server does not identify itself.
func (i Info) Epoch() string {
	if i.WasReplica || i.RunID == "" {
		return i.RunID + i.ReplID
	}
	return i.RunID
}
