package redisfence

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast/store"
)

// newOfflineClient returns a client that never connects. Each recorder has a copy.
func newOfflineClient() *redis.Client {
	return redis.NewClient(&redis.Options{Protocol: 2, MaxRetries: -1, DialerRetries: 1, Dialer: func(context.Context, string, string) (net.Conn, error) {
		return nil, store.Invalid("tx is used after its function has returned")
	}})
}

func newRecorder(offline *redis.Client) *recorder {
	r := &recorder{client: offline.WithTimeout(0)}
	r.client.AddHook(r)
	return r
}

// recorder is a go-redis hook that keeps its client's commands in place of sending them.
type recorder struct {
	client *redis.Client

	mu       sync.Mutex
	commands [][]any
	err      error
}

// transaction is what a function gets as tx. Recorders are costly to make and so are used
// again; a transaction that outlives its function has none, and cannot reach another's.
type transaction struct {
	redis.Cmdable
	pipelines []redis.Pipeliner
}

func (t *transaction) TxPipeline() redis.Pipeliner { return t.Pipeline() }

func (t *transaction) Pipeline() redis.Pipeliner {
	t.pipelines = append(t.pipelines, t.Cmdable.Pipeline())
	return t.pipelines[len(t.pipelines)-1]
}

// record returns the commands that f queues.
func (g *Guard) record(f func(tx redis.Cmdable) error) ([][]any, error) {
	r, _ := g.recorders.Get().(*recorder)
	if r == nil {
		r = newRecorder(g.offline)
	}
	tx := &transaction{Cmdable: r.client}
	err := f(tx)
	for _, pipeline := range tx.pipelines {
		_, _ = pipeline.Exec(context.Background()) // only queues what f has not
	}
	tx.Cmdable = g.offline
	r.mu.Lock()
	defer r.mu.Unlock()
	commands, err := r.commands, cmp.Or(err, r.err)
	if r.commands, r.err = nil, nil; tx.pipelines == nil {
		g.recorders.Put(r)
	}
	return commands, err
}

func (*recorder) DialHook(next redis.DialHook) redis.DialHook { return next }

func (r *recorder) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(_ context.Context, command redis.Cmder) error { return r.add(command) }
}

func (r *recorder) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(_ context.Context, commands []redis.Cmder) error {
		for _, command := range commands {
			// The script is a transaction already.
			if name := command.Name(); name != "multi" && name != "exec" {
				command.SetErr(r.add(command))
			}
		}
		return nil
	}
}

// add returns the command's error. Without one, the zero value of its reply would
// pass for the real one, and a check such as "is the balance below zero" would pass too.
func (r *recorder) add(command redis.Cmder) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	name, words := command.Name(), command.Args()
	r.commands = append(r.commands, words)
	switch {
	case command.Err() != nil:
		r.err = command.Err()
		return r.err
	case repliesOK[name] && (name != "set" || !slices.ContainsFunc(words[min(3, len(words)):], isConditional)):
		return nil
	case onlyReads[name]:
		// It was made for its reply, so whatever the function did without one is wrong.
		r.err = fmt.Errorf("%s: %w", name, ErrNoReply)
		return r.err
	default:
		return ErrNoReply
	}
}

// isConditional reports whether an option of SET gives it a reply worth knowing.
func isConditional(option any) bool {
	word, _ := option.(string)
	word = strings.ToLower(word)
	return word == "nx" || word == "xx" || word == "get" || strings.HasPrefix(word, "if")
}

var (
	repliesOK = setOf("set setex psetex mset lset ltrim rename restore pfmerge")
	onlyReads = setOf("get mget getrange strlen getbit bitcount exists type ttl pttl keys scan " +
		"hget hmget hgetall hexists hkeys hvals hlen hscan lindex llen lrange lpos " +
		"scard sismember smismember smembers srandmember sscan sdiff sinter sunion pfcount " +
		"zcard zcount zscore zmscore zrank zrevrank zrange zrevrange zrangebyscore zrevrangebyscore zrangebylex zscan " +
		"xlen xrange xrevrange")
)

func setOf(names string) map[string]bool {
	set := map[string]bool{}
	for name := range strings.FieldsSeq(names) {
		set[name] = true
	}
	return set
}

// keysOf returns the words of a command that are keys.
func keysOf(command []any) []any {
	args := command[1:]
	between := func(from, to int) []any { return args[min(from, len(args)):min(max(from, to), len(args))] }
	// counted returns the keys that follow their number.
	counted := func(at int) []any {
		if at >= len(args) {
			return nil
		}
		count, _ := strconv.Atoi(textOf(args[at])) // Redis refuses a command with a bad count
		return between(at+1, at+1+count)
	}
	switch nameOf(command) {
	case "publish":
		return nil
	case "del", "unlink", "touch", "sdiffstore", "sinterstore", "sunionstore", "pfmerge":
		return args
	case "rename", "renamenx", "copy", "smove", "lmove", "blmove", "rpoplpush", "brpoplpush", "zrangestore", "geosearchstore":
		return between(0, 2)
	case "blpop", "brpop", "bzpopmin", "bzpopmax":
		return between(0, len(args)-1)
	case "bitop":
		return between(1, len(args))
	case "xgroup":
		return between(1, 2)
	case "lmpop", "zmpop":
		return counted(0)
	case "blmpop", "bzmpop":
		return counted(1)
	case "zunionstore", "zinterstore", "zdiffstore":
		return slices.Concat(between(0, 1), counted(1))
	case "mset", "msetnx", "msetex":
		if nameOf(command) == "msetex" {
			args = between(1, 1+2*len(counted(0)))
		}
		var keys []any
		for pair := range slices.Chunk(args, 2) {
			keys = append(keys, pair[0])
		}
		return keys
	case "sort", "georadius", "georadiusbymember":
		keys := slices.Clone(between(0, 1))
		for i := 1; i < len(args)-1; i++ {
			if word := strings.ToLower(textOf(args[i])); word == "store" || word == "storedist" {
				keys = append(keys, args[i+1])
			}
		}
		return keys
	default:
		return between(0, 1)
	}
}

func nameOf(command []any) string { return strings.ToLower(textOf(command[0])) }

func textOf(word any) string {
	switch word := word.(type) {
	case string:
		return word
	case []byte:
		return string(word)
	default:
		return fmt.Sprint(word)
	}
}
