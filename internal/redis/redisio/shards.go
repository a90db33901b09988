package redisio

import (
	"context"
	_ "embed"
	"slices"

	"github.com/redis/go-redis/v9"
)

// Behind one address with many shards, INFO and the marker show only one of them.
// The restart of another would go unnoticed, so each examination also sends a
// probe to slots across the whole range. A shard that has restarted has lost the
// probe's script, even if it loaded a snapshot, and begins a new epoch for all.

// probeCount is enough for 16 shards of equal size. probeStride is prime, so the
// probes also spread over shards that take slots in turn.
const probeCount, probeStride = 16, 1021

//go:embed probe.lua
var probeSource string

var probeScript = NewScript(probeSource)

// probes returns the commands that read the probes or, with set, restore them.
func (d *Deployment) probes(set bool) []*redis.Cmd {
	if !d.hasLeases() || !d.sharded.Load() {
		return nil
	}
	commands := make([]*redis.Cmd, probeCount)
	for i := range commands {
		key := d.policy.Prefix + "\xff" + Tag(probeStride/2+i*probeStride) + "\xffprobe"
		call := probeScript.Call(2)
		call.Key(&key)
		if set {
			call.Args(1)
		}
		commands[i] = call.command(nil, set)
	}
	return commands
}

// lostAProbe reads the answers to probes. A shard that is down says nothing yet.
func lostAProbe(probes []*redis.Cmd) bool {
	return slices.ContainsFunc(probes, func(probe *redis.Cmd) bool {
		return probe.Val() == int64(0) || redis.HasErrorPrefix(probe.Err(), "NOSCRIPT")
	})
}

// restoreProbes must follow the new marker. Otherwise another client could find
// the probes whole beside the old one.
func (x *examination) restoreProbes(ctx context.Context) error {
	if !x.shardLost || x.blocked != nil {
		return nil
	}
	return Classify(x.conn.exchange(ctx, 0, x.server.deployment.probes(true)...))
}

// scriptFor returns the form of s that is used in this epoch.
//
// A script on another shard cannot check the marker. So each epoch has scripts of
// its own, and a client that is behind gets NOSCRIPT from a restarted shard, also
// after another client has loaded its scripts there.
func (e *Epoch) scriptFor(s *Script) *Script {
	if e == nil || e.scriptSuffix == "" {
		return s
	}
	own, known := e.scripts.Load(s)
	if !known {
		source, _ := s.text()
		own, _ = e.scripts.LoadOrStore(s, NewScript(source.(string), e.scriptSuffix))
	}
	return own.(*Script)
}
