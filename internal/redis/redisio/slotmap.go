package redisio

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// slotMap is one node's answer to CLUSTER SLOTS.
type slotMap struct {
	ranges []slotRange
	// primaries are sorted. A primary without slots has no vote, and is not listed.
	primaries, replicas []string
}

type slotRange struct {
	first, last int
	owner       string
}

// parseSlots reads the answer of the node at origin.
func parseSlots(reply any, origin string) (m slotMap) {
	for _, entry := range list(reply) {
		values := list(entry)
		if len(values) < 3 || integer(values[0]) < 0 || integer(values[1]) >= Slots {
			continue
		}
		for i, node := range values[2:] {
			address := reachable(text(element(node, 0)), strconv.FormatInt(integer(element(node, 1)), 10), origin)
			if i > 0 {
				m.replicas = append(m.replicas, address)
				continue
			}
			m.ranges = append(m.ranges, slotRange{int(integer(values[0])), int(integer(values[1])), address})
			m.primaries = append(m.primaries, address)
		}
	}
	slices.Sort(m.primaries)
	m.primaries = slices.Compact(m.primaries)
	return m
}

func (m slotMap) isWhole() bool {
	covered := 0
	for _, r := range m.ranges {
		covered += r.last - r.first + 1
	}
	return covered == Slots
}

// reachable returns the address of a node as this client must dial it, by the
// same rules as go-redis. A node that does not know its host, or that names a
// loopback address to a client on another machine, means the host at origin.
func reachable(host, port, origin string) string {
	originHost, originPort, _ := net.SplitHostPort(origin)
	if ip, err := netip.ParseAddr(host); host == "" || host == "?" || err == nil && ip.IsLoopback() && !isLocal(originHost) {
		host = originHost
	}
	if port == "0" { // a node that serves only TLS
		port = originPort
	}
	return net.JoinHostPort(host, port)
}

func isLocal(host string) bool {
	ip, err := netip.ParseAddr(host)
	host = strings.ToLower(host)
	return err == nil && ip.IsLoopback() || host == "localhost" || strings.HasSuffix(host, ".docker.internal")
}

// redirectTarget reads the address in MOVED or ASK, where an IPv6 host has no brackets.
func redirectTarget(target, origin string) string {
	colon := strings.LastIndexByte(target, ':')
	return reachable(strings.Trim(target[:max(colon, 0)], "[]"), target[colon+1:], origin)
}

// countReplicas reads CLUSTER NODES, which unlike CLUSTER SLOTS also lists the
// replicas that have failed or are syncing. own counts those of the node that
// answered, and unassigned the primaries without slots and their replicas.
func countReplicas(nodes string) (own, unassigned int) {
	const flags, primary, firstSlot = 2, 3, 8 // positions in a line, which starts with the node's id
	var myself string
	var withoutSlots []string
	byPrimary := map[string]int{}
	for line := range strings.Lines(nodes) {
		fields := strings.Fields(line)
		if len(fields) <= primary {
			continue
		}
		byPrimary[fields[primary]]++
		if strings.Contains(fields[flags], "myself") {
			myself = fields[0]
		} else if strings.Contains(fields[flags], "master") && len(fields) <= firstSlot {
			withoutSlots = append(withoutSlots, fields[0])
		}
	}
	for _, id := range withoutSlots {
		unassigned += 1 + byPrimary[id]
	}
	return byPrimary[myself], unassigned
}
