package zkstore

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-lock/holdfast/internal/consensus/recipe"
	"github.com/holdfast-lock/holdfast/internal/consensus/zkpath"
	"github.com/holdfast-lock/holdfast/store"
)

// Layout is another library's way to name lock nodes. The libraries do not
// respect each other's, so a node can follow only one.
type Layout int

const (
	// CuratorMutex suits Curator's InterProcessMutex and go-zookeeper's Lock.
	CuratorMutex Layout = iota
	// CuratorReadWrite suits Curator's InterProcessReadWriteLock.
	CuratorReadWrite
	// Kazoo suits kazoo's Lock, ReadLock and WriteLock. Directories are then never
	// removed, because kazoo fails if one that it has seen goes.
	Kazoo
)

// markers are what comes just before the sequence number.
var markers = [...]struct{ exclusive, shared string }{
	CuratorMutex:     {"lock-", "lock-"},
	CuratorReadWrite: {"__WRIT__", "__READ__"},
	Kazoo:            {"__lock__", "__rlock__"},
}

const (
	// directoryMark is the data of a directory that any holdfast client may remove.
	directoryMark = "holdfast"
	// sequenceDigits is the length of the number that the server appends.
	sequenceDigits = 10
)

func (b *backend) escape(name string) string {
	if name == "." || name == ".." || name == zkpath.Reserved && b.root == "" {
		return fmt.Sprintf("%%%02X%s", name[0], name[1:])
	}
	return recipe.Escape(name, zkpath.Refused)
}

func (b *backend) directory(name string) string { return b.root + "/" + b.escape(name) }

// namePrefix is the name of c's node, up to its sequence number. With keep above zero
// it is that of a TTL node, which holds the same place for so long.
func (l Layout) namePrefix(c *store.Claim, keep time.Duration) string {
	namePrefix := "holdfast-" + c.ID + "-" + strconv.Itoa(c.Limit) + "-"
	if keep > 0 {
		namePrefix += "keep" + strconv.FormatInt(keep.Milliseconds(), 10) + "-"
	}
	if c.Limit == store.Unlimited {
		return namePrefix + markers[l].shared
	}
	return namePrefix + markers[l].exclusive
}

// child is what a node's name says.
type child struct {
	name     string
	sequence int64
	id       string // empty if another library made it
	limit    int
	keep     time.Duration // zero unless it is a TTL node
}

var ownChild = regexp.MustCompile(`^holdfast-([0-9a-f]{32})-([1-9][0-9]{0,9})-(?:keep([0-9]{1,13})-)?`)

// parseChild reports false for a node that has no place in the line.
func parseChild(name string) (child, bool) {
	if len(name) < sequenceDigits {
		return child{}, false
	}
	namePrefix := name[:len(name)-sequenceDigits]
	sequence, err := strconv.ParseUint(name[len(namePrefix):], 10, 63)
	c := child{name: name, sequence: int64(sequence), limit: 1}
	if parts := ownChild.FindStringSubmatch(namePrefix); parts != nil {
		limit, _ := strconv.ParseInt(parts[2], 10, 32) // too large a number gives the largest
		milliseconds, _ := strconv.ParseInt(parts[3], 10, 64)
		c.id, c.limit, c.keep = parts[1], int(limit), time.Duration(min(milliseconds, longestKeep.Milliseconds()))*time.Millisecond
	} else if strings.HasSuffix(namePrefix, markers[CuratorReadWrite].shared) || strings.HasSuffix(namePrefix, markers[Kazoo].shared) {
		c.limit = store.Unlimited
	}
	return c, err == nil
}
