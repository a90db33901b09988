package redislocks_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/internal/drivers/embedded"
	"github.com/holdfast-lock/holdfast/internal/redis/redislocks"
	"github.com/holdfast-lock/holdfast/redisstore"
	"github.com/holdfast-lock/holdfast/store"
	"github.com/holdfast-lock/holdfast/store/storetest"
)

var script = redislocks.NewScript("--include batch.lua", "return { runBatch() }")

// locks are the keys of one prefix.
type locks struct {
	*redislocks.Server
	*redislocks.Format
}

func open(t *testing.T, client *redis.Client, prefix string) locks {
	var config redislocks.Config
	config.Prefix = prefix
	format, err := redislocks.NewFormat(config)
	require.NoError(t, err)
	server, err := redislocks.NewServer(client, config, format, 0, redislocks.Listener{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.Close()) })
	return locks{server, format}
}

// step is a release, or an acquire that may take a place in the line.
type step struct {
	claim   *store.Claim
	acquire bool
}

func (l locks) run(t *testing.T, steps ...step) []redislocks.Answer {
	batch := make([]redislocks.Batch, 1)
	batch[0].LastArg = ""
	for _, s := range steps {
		target := l.Target(s.claim.Name, s.claim.ID, s.claim.Terms)
		op := redislocks.Op{Target: &target, Verb: redislocks.Release}
		if s.acquire {
			op.Verb, op.First = redislocks.Acquire, s.claim.TTL.Milliseconds()
			if s.claim.Queue {
				op.Second = op.First
			}
		}
		batch[0].Ops = append(batch[0].Ops, op)
	}
	l.Run(t.Context(), script, batch)
	require.NoError(t, batch[0].Err)
	for _, answer := range batch[0].Answers {
		require.NoError(t, answer.Err)
	}
	return batch[0].Answers
}

// limitsOn returns the limits of a name's holders and of its waiters, in order.
func (l locks) limitsOn(t *testing.T, name string) (limits [2][]int) {
	entry, err := l.Inspect(t.Context(), name)
	require.NoError(t, err)
	for i, parties := range [][]store.Party{entry.Holders, entry.Waiters} {
		for _, party := range parties {
			limits[i] = append(limits[i], party.Limit)
		}
	}
	return limits
}

// embeddedClient reaches the demo's server, whose Lua and commands are not quite Redis's.
func embeddedClient(t *testing.T) *redis.Client {
	server, err := embedded.StartRedis()
	require.NoError(t, err)
	t.Cleanup(server.Close)
	return testserver.RedisClient(t, &redis.Options{Addr: server.Addr()})
}

// The short cuts of batch.lua must not show: a batch ends as its operations would
// one at a time, and no fence of a name is given twice.
func TestBatchMatchesItsOperationsOneByOne(t *testing.T) {
	t.Run("Redis", func(t *testing.T) { compareBatches(t, testserver.Redis(t).Client(), 300, false) })
	t.Run("embedded", func(t *testing.T) { compareBatches(t, embeddedClient(t), 20, false) })
	t.Run("with a backup", func(t *testing.T) {
		client := testserver.Redis(t, testserver.Cache("volatile-lru")...).Client()
		compareBatches(t, client, 300, true)
		require.Positive(t, client.Exists(t.Context(), "batched:\xfffence\xffholders").Val())
	})
}

// With evict set, lock keys of the batched side vanish, which must not show either.
func compareBatches(t *testing.T, client *redis.Client, rounds int, evict bool) {
	const seed, names = 11, 16
	batched, single := open(t, client, "batched:"), open(t, client, "single:")
	random := rand.New(rand.NewPCG(seed, seed))
	limits := []int{1, 1, 1, 2, store.Unlimited}
	var claims []*store.Claim
	reserved := map[string]int64{}
	for round := range rounds {
		var steps []step
		// Claims stay for a round or more. Those that were refused are released all the same.
		random.Shuffle(len(claims), func(i, j int) { claims[i], claims[j] = claims[j], claims[i] })
		staying, inUse := random.IntN(len(claims)/2+1), 1+random.IntN(names)
		for _, c := range claims[staying:] {
			steps = append(steps, step{claim: c})
		}
		claims = claims[:staying]
		for i := range 1 + random.IntN(10) {
			c := &store.Claim{
				Name: fmt.Sprint(random.IntN(inUse)), ID: fmt.Sprintf("%016x%016x", round, i),
				Terms: store.Terms{Limit: limits[random.IntN(len(limits))], TTL: time.Hour},
				// A waiter that is handed a name is not in the backup until it confirms.
				Queue: random.IntN(2) == 0 && (!evict || round >= rounds/2),
			}
			claims, steps = append(claims, c), append(steps, step{c, true})
		}
		if victim := steps[random.IntN(len(steps))].claim.Name; evict && round < rounds/2 {
			require.NoError(t, client.Del(t.Context(), "batched:"+victim).Err())
		}

		answers := batched.run(t, steps...)
		counter, err := client.Get(t.Context(), "batched:\xfffence").Int64()
		require.NoError(t, err)
		for i, s := range steps {
			answer, name := answers[i], s.claim.Name
			require.Equal(t, single.run(t, s)[0].Status, answer.Status, "round %d, step %d: %+v", round, i, s.claim)
			if answer.Status == redislocks.Granted {
				require.Greater(t, answer.First, reserved[name], "round %d", round)
				reserved[name] = answer.First + answer.Second
				require.GreaterOrEqual(t, counter, reserved[name], "round %d", round)
			}
		}
		for name := range names {
			require.Equal(t, single.limitsOn(t, fmt.Sprint(name)), batched.limitsOn(t, fmt.Sprint(name)), "round %d, name %d", round, name)
		}
	}
}

func TestALostRenewalLeavesNoKeyOnTheEmbeddedServer(t *testing.T) {
	client := embeddedClient(t)
	s := redisstore.New(client)
	s.Attach(storetest.Hooks())
	defer s.Close()
	c := &store.Claim{Name: "x", ID: fmt.Sprintf("%032x", 1), Terms: store.Terms{Limit: 1, TTL: time.Hour}}
	_, err := s.Renew(t.Context(), c, c.TTL, 0)
	require.ErrorIs(t, err, store.ErrLost)
	require.Zero(t, client.Exists(t.Context(), "lock:x").Val())
}
