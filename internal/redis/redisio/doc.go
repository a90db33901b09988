// Package redisio is the Redis plumbing that locks, guards and sales share. It
// keeps connections of its own, routes scripts to the primary that owns their
// keys, batches them, sends each exactly once, and says whether what they wrote
// can be relied on. Package trust has the rules by which it decides that.
//
// A call is durable if it must survive a failover, as a grant or a renewal must.
// A Deployment has one server for each primary, and a topology that finds them:
// one address (address.go), Sentinel (failover.go) or a Cluster (cluster.go).
//
// # How long a grant is trusted
//
// server.go sends each batch in these steps.
//
//  1. It needs a recent view: which epoch the server is in, and how many replicas
//     could be promoted (view.go). An examination makes one from INFO and from the
//     marker, a key in which all clients agree on the epoch (examine.go, marker.go).
//     Whoever first sees a new epoch begins its grace (begin.go), in which scripts
//     grant nothing.
//  2. The scripts go out with a WAIT behind them (replicas.go). If every expected
//     replica acknowledges, or none is expected, the grant is trusted for its TTL.
//  3. Otherwise the server must be confirmed as the primary (confirm.go), or the
//     call fails. The grant is then trusted only up to the epoch's horizon: 2.5 s
//     after the last confirmation was sent, with the default grace of 3 s.
//
// While the client holds leases, the heartbeat examines their servers twice a second
// (heartbeat.go). It repeats the confirmation, which moves the horizon on. In a new
// epoch it has all leases end before the grace does, unless they are renewed there.
//
// Guards and sales have no leases, so nothing can end their trust early. In step 3
// they wait for the replicas that are left.
package redisio
