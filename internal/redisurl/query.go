package redisurl

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-lock/holdfast/internal/urlpart"
)

// parameter reads one value of the query.
type parameter struct {
	only []Kind // nil: every kind
	set  func(value string) error
}

func parameters(c *Config, d *driver) map[string]parameter {
	notRedlock, sentinel, redlock := []Kind{Single, Sentinel, Cluster}, []Kind{Sentinel}, []Kind{Redlock}
	known := map[string]parameter{
		"prefix":         {nil, func(value string) error { c.Prefix = &value; return nil }},
		"allow_eviction": {nil, urlpart.Flag(&c.AllowEviction)},
		"interop":        {nil, urlpart.Flag(&c.Interop)},
		"replicas":       {notRedlock, count(&c.Replicas)},
		"max_ttl":        {redlock, duration(&c.MaxTTL)},
		"node_timeout":   {redlock, duration(&c.NodeTimeout)},

		"db":                {nil, func(value string) error { return d.setDatabase(strings.TrimSpace(value), c.Kind) }},
		"sentinel_username": {sentinel, urlpart.Text(&d.sentinelUsername)},
		"sentinel_password": {sentinel, urlpart.Text(&d.sentinelPassword)},
	}
	for name, set := range d.tls.Parameters() {
		known[name] = parameter{nil, set}
	}
	return known
}

func readQuery(rawQuery string, c *Config, d *driver) error {
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return errors.New("its parameters must look like ?NAME=VALUE&NAME=VALUE, percent-encoded")
	}
	known, seen := parameters(c, d), map[string]bool{}
	for _, written := range slices.Sorted(maps.Keys(query)) {
		name := strings.ToLower(strings.TrimSpace(written))
		p, ours := known[name]
		switch {
		case ours && p.only != nil && !slices.Contains(p.only, c.Kind):
			return fmt.Errorf("the parameter %s does not apply to this scheme", name)
		case !ours && !isDriverParameter(name, c.Kind):
			return unknownParameter(name, query, known)
		case seen[name] || len(query[written]) > 1:
			return fmt.Errorf("the parameter %s is given twice", name)
		case ours:
			err = p.set(query.Get(written))
		default:
			err = d.pass(name, strings.TrimSpace(query.Get(written)))
		}
		if err != nil {
			return fmt.Errorf("the parameter %s: %w", name, err)
		}
		seen[name] = true
	}
	return nil
}

// With returns a URL that [Parse] accepts, with one parameter set.
func With(rawURL, name, value string) string {
	base, rawQuery, _ := strings.Cut(strings.TrimSpace(rawURL), "?")
	query, _ := url.ParseQuery(rawQuery)
	maps.DeleteFunc(query, func(written string, _ []string) bool { return strings.EqualFold(strings.TrimSpace(written), name) })
	query.Set(name, value)
	return base + "?" + query.Encode()
}

func unknownParameter(name string, query url.Values, known map[string]parameter) error {
	which := fmt.Sprintf("the parameter %.40q", name)
	for other := range query {
		// After a password, the name may be its tail, cut off by an & in it.
		if strings.Contains(strings.ToLower(other), "pass") && name != "password" {
			which = "a parameter"
		}
	}
	return fmt.Errorf("%s is unknown; there are %s, and go-redis's connection settings",
		which, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
}

func count(target **int) func(string) error {
	return func(value string) error {
		n, err := strconv.ParseUint(strings.TrimSpace(value), 10, 16)
		if err != nil {
			return errors.New("it must be a whole number from 0 to 65535")
		}
		*target = new(int(n))
		return nil
	}
}

func duration(target *time.Duration) func(string) error {
	return func(value string) (err error) {
		if *target, err = time.ParseDuration(strings.ToLower(strings.TrimSpace(value))); err != nil || *target <= 0 {
			return errors.New("it must be a positive time with a unit, such as 500ms or 30s")
		}
		return nil
	}
}
