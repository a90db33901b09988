package testserver

import (
	"math/rand/v2"
	"net"
	"strconv"
)

// FreePort reserves a loopback port until the test ends. It lies below the
// range that outgoing connections use, so a server can restart on it, and a
// UDP socket of the same number keeps other test processes from picking it.
func FreePort(t TB) int {
	t.Helper()
	return freePorts(t, 0)
}

// freePorts reserves a port and, with a distance above zero, a second one that
// far above it.
func freePorts(t TB, distance int) int {
	t.Helper()
	const first, count = 12000, 18000
	for range 1000 {
		port := first + rand.IntN(count-distance)
		if reserve(t, port) && (distance == 0 || reserve(t, port+distance)) {
			return port
		}
	}
	t.Fatalf("no free loopback port")
	return 0
}

func reserve(t TB, port int) bool {
	reservation, err := net.ListenPacket("udp", Address(port))
	if err != nil {
		return false
	}
	t.Cleanup(func() { _ = reservation.Close() })
	// A process that starts now would get a copy of the listener, and keep the port
	// taken after Close. So none may start until then.
	defer holdOffForks()()
	listener, err := net.Listen("tcp", Address(port))
	if err != nil {
		return false
	}
	_ = listener.Close()
	return true
}

// Address returns the loopback address with port.
func Address(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }
