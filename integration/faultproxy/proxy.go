// Package faultproxy is a TCP proxy on loopback that delays, drops and cuts
// traffic on demand, for tests and benchmarks.
package faultproxy

import (
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/integration/testserver"
)

// Proxy forwards connections to one server. It is safe for concurrent use.
type Proxy struct {
	// Addr is where clients connect.
	Addr string

	target   atomic.Pointer[string]
	listener net.Listener
	stopped  chan struct{}
	running  sync.WaitGroup
	latency  atomic.Int64
	delays   delayLine
	delaying sync.WaitGroup

	mu       sync.Mutex
	links    map[*link]struct{}
	traps    []*Trap
	thawed   chan struct{} // nil unless frozen
	refusing bool
}

// Start runs a proxy for target until the test ends.
func Start(t testserver.TB, target string) *Proxy {
	t.Helper()
	timer, err := newPreciseTimer()
	if err != nil {
		t.Fatalf("starting the proxy: %v", err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatalf("starting the proxy: %v", err)
	}
	p := &Proxy{
		Addr: listener.Addr().String(), listener: listener,
		stopped: make(chan struct{}), links: map[*link]struct{}{}, delays: make(delayLine, 4096),
	}
	p.target.Store(&target)
	p.delaying.Go(func() { p.delays.run(timer) })
	p.running.Go(p.accept)
	t.Cleanup(p.stop)
	return p
}

// SetLatency adds d to each round trip.
func (p *Proxy) SetLatency(d time.Duration) { p.latency.Store(int64(d)) }

// Freeze holds back all traffic, silently, until Heal.
func (p *Proxy) Freeze() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.thawed == nil {
		p.thawed = make(chan struct{})
	}
}

// Refuse cuts every connection, and new ones too until Heal.
func (p *Proxy) Refuse() {
	p.mu.Lock()
	p.refusing = true
	p.mu.Unlock()
	p.Cut()
}

// Heal undoes Freeze and Refuse. Traffic that was held back is delivered.
func (p *Proxy) Heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refusing = false
	if p.thawed != nil {
		close(p.thawed)
		p.thawed = nil
	}
}

// Cut closes the connections that are open now.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.close()
	}
}

// Move makes new connections reach target. Those that are open go silent, as when
// an address moves to another machine.
func (p *Proxy) Move(target string) { p.target.Store(&target) }

func (p *Proxy) stop() {
	_ = p.listener.Close()
	close(p.stopped)
	p.Refuse()
	p.running.Wait()
	close(p.delays)
	p.delaying.Wait()
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.running.Go(func() { p.serve(client) })
	}
}

func (p *Proxy) serve(client net.Conn) {
	target := p.target.Load()
	server, err := net.Dial("tcp", *target)
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{proxy: p, target: target, client: client, server: server}
	defer l.close()
	p.mu.Lock()
	refusing := p.refusing
	p.links[l] = struct{}{}
	p.mu.Unlock()
	if !refusing {
		l.run()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.links, l)
}

func (p *Proxy) awaitThaw() {
	p.mu.Lock()
	thawed := p.thawed
	p.mu.Unlock()
	if thawed != nil {
		p.await(thawed)
	}
}

func (p *Proxy) await(event <-chan struct{}) {
	select {
	case <-event:
	case <-p.stopped:
	}
}
