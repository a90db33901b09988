package doctor

import (
	"cmp"
	"slices"
	"strings"
)

// cause is a reason for which Redis refuses the store.
type cause struct {
	// patterns are texts in lower case, one of which the error has.
	patterns []string
	// check and detail, if empty, are those of the step that failed.
	check, detail string
	// mend may have PREFIX for the prefix of the keys.
	mend string
}

// redisCauses has the more specific ones first.
var redisCauses = []cause{
	{
		patterns: []string{"misconf"}, check: "persistence", detail: "its last snapshot failed, so it takes no writes and every lease runs out",
		mend: "free its disk or mend its directory, then BGSAVE; to go on without snapshots, set stop-writes-on-bgsave-error to no",
	},
	{
		patterns: []string{"refuses time"}, check: "time", detail: "fences and lines need the server's clock",
		mend: "allow TIME (ACL SETUSER name +time); a service that refuses it in scripts cannot keep these locks",
	},
	{
		patterns: []string{"refuses info"}, check: "restarts", detail: "holders cannot notice a restart or a failover",
		mend: "allow INFO (ACL SETUSER name +info), or accept a second holder after those with the parameter grace=0",
	},
	{
		patterns: []string{"refuses wait"}, check: "replicas", detail: "a write cannot be confirmed",
		mend: "allow WAIT (ACL SETUSER name +wait), or accept the risk with the parameter replicas=0",
	},
	{
		patterns: []string{"script_check_enable"}, check: "scripts", detail: "the proxy refuses them",
		mend: "set the instance's parameter script_check_enable to 0",
	},
	{
		patterns: []string{"too few replicas"}, check: "replicas", detail: "nothing is granted",
		mend: "bring the replicas back, or whatever confirms the primary",
	},
	{
		patterns: []string{"noreplicas"}, check: "replicas", detail: "it takes no writes",
		mend: "bring back as many replicas as min-replicas-to-write asks for",
	},
	{
		patterns: []string{"oom command"}, check: "eviction", detail: "it is full",
		mend: "free memory or raise maxmemory",
	},
	{patterns: []string{"readonly"}, mend: "give the primary's address"},
	{patterns: []string{"noauth", "wrongpass"}, mend: "put the right user and password in the URL (for Sentinels, in sentinel_username and sentinel_password)"},
	{patterns: []string{"certificate"}, mend: "name the server's authority with tls_ca, or its name with tls_server_name; if it wants ours, give tls_cert and tls_key"},
	{patterns: []string{"cluster support disabled"}, mend: "this is no Cluster; use redis://"},
	{patterns: []string{"db index"}, mend: "name a database that the server has"},
	{patterns: []string{"'cluster"}, mend: "allow the slot map (ACL SETUSER name +cluster|slots +cluster|nodes)"},
	{patterns: []string{"'eval"}, mend: "allow EVAL and EVALSHA (ACL SETUSER name +@scripting)"},
	{
		patterns: []string{"noperm", "no permissions", "user executing the script", "acl failure"},
		mend:     "allow the keys and their commands (ACL SETUSER name ~PREFIX* +@read +@write +time), or set another prefix; ACL LOG shows what was denied",
	},
	{patterns: []string{"unknown redis command"}, mend: "use Redis 6.0 or later, with no data command renamed"},
}

// failWithCause records a failure under its cause. step stands in for what is not known.
func (v *redisTarget) failWithCause(r *Report, err error, step cause) {
	message, known := strings.ToLower(err.Error()), cause{}
	for _, c := range redisCauses {
		if slices.ContainsFunc(c.patterns, func(pattern string) bool { return strings.Contains(message, pattern) }) {
			known = c
			break
		}
	}
	mend := strings.ReplaceAll(cmp.Or(known.mend, step.mend), "PREFIX", v.prefix)
	r.fail(cmp.Or(known.check, step.check), cmp.Or(known.detail, step.detail), err, mend)
}
