// Package urlpart reads the parts that the stores' URLs have in common: a list of
// hosts, which net/url refuses, the parameters and TLS. No error quotes a value,
// since it may be a misplaced password.
package urlpart

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
)

var errEncoding = errors.New("any @ / ? # % or space inside a password or another part must be percent-encoded")

// Split is url.Parse for what follows the scheme, with a list of hosts in Host.
func Split(rest string) (*url.URL, error) {
	rest, ok := strings.CutPrefix(rest, "//")
	if !ok {
		return nil, errors.New("// must follow the scheme")
	}
	end := strings.IndexAny(rest+"/", "/?")
	authority, tail := rest[:end], rest[end:]
	// A later @ ends a password whose start would be taken for the host.
	if strings.Contains(tail, "@") || strings.Contains(rest, "#") {
		return nil, errEncoding
	}
	at := strings.LastIndex(authority, "@") + 1
	user, hosts := authority[:at], authority[at:]
	if _, after, _ := strings.Cut(user, "@"); strings.Contains(after, ",") {
		return nil, fmt.Errorf("one user and password serve all hosts, and %w", errEncoding)
	}
	u, err := url.Parse("scheme://" + user + "hosts" + tail)
	if err != nil {
		return nil, errEncoding
	}
	u.Host = hosts
	return u, nil
}

// Addresses reads a list of hosts, and gives each a port.
func Addresses(hosts, defaultPort string) ([]string, error) {
	if strings.TrimSpace(hosts) == "" {
		return nil, errors.New("it names no host")
	}
	var addrs []string
	for host := range strings.SplitSeq(hosts, ",") {
		position := len(addrs) + 1
		u, err := url.Parse("//" + strings.TrimSpace(host))
		if err != nil || strings.ContainsAny(host, "@/?#") || u.Hostname() == "" ||
			!strings.HasPrefix(u.Host, "[") && strings.Contains(u.Hostname(), ":") || strings.ContainsAny(u.Hostname(), "[]") {
			return nil, fmt.Errorf("host %d is not a name or address with an optional port", position)
		}
		port, err := strconv.ParseUint(cmp.Or(u.Port(), defaultPort), 10, 16)
		if err != nil || port == 0 {
			return nil, fmt.Errorf("the port of host %d is not from 1 to 65535", position)
		}
		addrs = append(addrs, net.JoinHostPort(u.Hostname(), strconv.FormatUint(port, 10)))
	}
	return addrs, nil
}
