package redisio

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// simRoute is in the slots of the world's primary, which are the first third.
const simRoute = "{b}"

// answer runs one command on n, and returns its reply or an error.
func (w *world) answer(n *simNode, args []any) any {
	switch args[0] {
	case "info":
		return n.info()
	case "set", "del":
		n.offset++
		return "OK"
	case "pubsub":
		return []any{helloChannel, w.subscribers(n)}
	case "sentinel":
		return w.answerAsSentinel(n, args[1])
	case "cluster":
		return w.answerAsClusterNode(n, args[1])
	case "eval", "evalsha":
		keys := args[2].(int)
		if w.setup.clustered && n.primary != n {
			return replyError(fmt.Sprint("MOVED ", Slot(simRoute), " ", n.primary.address))
		} else if args[1] == markerSource {
			return n.runMarkerScript(args[3+keys:])
		}
		return n.runLockScript(args[3+keys].(lockOp))
	default:
		panic(fmt.Sprint("the simulation has no command ", args[0]))
	}
}

func (n *simNode) info() string {
	role := "master"
	if n.follows != nil {
		role = "slave"
	}
	var b strings.Builder
	fmt.Fprintf(&b, "run_id:%s\r\nuptime_in_seconds:%d\r\nmaxmemory:0\r\nrole:%s\r\nmaster_replid:%s\r\nmaster_replid2:%s\r\n",
		n.runID, time.Now().Unix()-n.started.Unix(), role, n.replID, cmp.Or(n.replID2, "0000"))
	fmt.Fprintf(&b, "sync_partial_err:%d\r\nmaster_repl_offset:%d\r\n", n.refusedResyncs, n.offset)
	for i, l := range n.links {
		state := "online"
		if l.acknowledged < 0 {
			state = "wait_bgsave"
		}
		fmt.Fprintf(&b, "slave%d:ip=10.0.0.1,port=6379,state=%s,offset=%d,lag=%d\r\n", i, state, l.acknowledged, time.Now().Unix()-l.lastHeard.Unix())
	}
	for i := range n.tools {
		fmt.Fprintf(&b, "slave%d:ip=10.0.0.2,port=0,state=online,offset=%d,lag=0\r\n", len(n.links)+i, n.offset)
	}
	return b.String()
}

// subscribers counts the Sentinels on n. They need a moment to come back after a restart.
func (w *world) subscribers(n *simNode) (count int64) {
	for _, s := range w.voters {
		if w.talks(s.host, n.host) && time.Since(n.started) > time.Second && time.Since(n.disconnected) > simStep {
			count++
		}
	}
	return count
}

func describe(n *simNode, more ...any) []any {
	host, port, _ := strings.Cut(n.address, ":")
	return append([]any{"ip", host, "port", port}, more...)
}

func (w *world) answerAsSentinel(s *simNode, question any) any {
	if w.sentinelPassword {
		return replyError("NOAUTH Authentication required.")
	}
	switch question {
	case "get-master-addr-by-name":
		address := describe(s.primary)
		return []any{address[1], address[3]}
	case "master":
		return describe(s.primary, "runid", s.primaryRunID, "num-slaves", fmt.Sprint(len(w.nodes)-1), "config-epoch", fmt.Sprint(s.configEpoch))
	default:
		var others []any
		for _, other := range w.voters {
			if other != s {
				others = append(others, describe(other))
			}
		}
		return others
	}
}

func (w *world) answerAsClusterNode(n *simNode, question any) any {
	if question == "nodes" {
		var b strings.Builder
		for _, other := range w.nodes {
			if other == n {
				fmt.Fprintf(&b, "%s - myself,master -\n", n.address)
			} else {
				fmt.Fprintf(&b, "%s - %s\n", other.address, roleOf(other))
			}
		}
		return b.String()
	}
	var ranges []any
	for i, owner := range slices.Concat([]*simNode{n.primary}, w.voters) {
		slots := []any{int64(i * Slots / 3), int64((i+1)*Slots/3 - 1), []any{describe(owner)[1], int64(6379)}}
		for _, replica := range w.nodes {
			if i == 0 && replica != owner && replica.follows == owner {
				slots = append(slots, []any{describe(replica)[1], int64(6379)})
			}
		}
		ranges = append(ranges, slots)
	}
	return ranges
}

// roleOf returns the flags and the primary in a line of CLUSTER NODES. A node
// stays listed as it was until it has been heard to follow the new primary: a deposed primary
// as a primary without slots, and a replica as the deposed one's.
func roleOf(other *simNode) string {
	if other.follows == nil {
		return "master -"
	}
	return "slave " + other.follows.address
}

var errReadOnly = replyError("READONLY You can't write against a read only replica.")

// runMarkerScript is marker.lua.
func (n *simNode) runMarkerScript(args []any) any {
	if len(args) == 2 && args[0] == n.data.marker {
		if n.follows != nil {
			return errReadOnly
		}
		n.data.marker = args[1].(string)
		n.offset++
	}
	return []any{n.data.marker, n.now().UnixMilli()}
}

// lockOp is the argument of a lock script that has no line and no sharing.
type lockOp struct {
	verb  string
	name  int
	id    string
	ttl   time.Duration
	token string // what the marker must start with for a grant
}

// The replies of that script, beside a fence.
const simRefused, simPaused = int64(0), int64(-1)

func (n *simNode) runLockScript(op lockOp) any {
	if n.follows != nil {
		return errReadOnly
	}
	lock, now := &n.data.locks[op.name], n.now()
	if !now.Before(lock.expiry) {
		lock.id = ""
	}
	switch {
	case op.verb == "acquire" && !strings.HasPrefix(n.data.marker, op.token):
		return simPaused
	case lock.id != op.id && (op.verb != "acquire" || lock.id != ""):
		return simRefused
	}
	n.offset++
	lock.id, lock.expiry = op.id, now.Add(op.ttl)
	n.data.lastFence = max(n.data.lastFence+1, now.UnixMicro())
	return n.data.lastFence
}
