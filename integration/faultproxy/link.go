package faultproxy

import (
	"bytes"
	"iter"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// link is one proxied connection.
type link struct {
	proxy          *Proxy
	target         *string // the proxy's when the link was made
	client, server net.Conn
	// awaiting is a trap whose request has gone to the server.
	awaiting atomic.Pointer[Trap]
}

type chunk struct {
	data []byte
	due  <-chan struct{}
}

func (l *link) close() {
	_ = l.client.Close()
	_ = l.server.Close()
}

func (l *link) moved() bool { return l.target != l.proxy.target.Load() }

func (l *link) run() {
	var directions sync.WaitGroup
	requests := make(chan chunk, 1024)
	directions.Go(func() {
		defer close(requests)
		for data := range chunks(l.client) {
			requests <- chunk{bytes.Clone(data), l.proxy.delays.after(time.Duration(l.proxy.latency.Load()))}
		}
	})
	directions.Go(func() {
		for request := range requests {
			<-request.due
			l.proxy.awaitThaw()
			if !l.moved() {
				l.forwardRequest(request.data)
			}
		}
		// The server may still answer what a departed client sent.
		_ = l.server.(*net.TCPConn).CloseWrite()
	})
	for reply := range chunks(l.server) {
		l.proxy.awaitThaw()
		if !l.moved() {
			l.forwardReply(reply)
		}
	}
	l.close()
	directions.Wait()
}

func chunks(conn net.Conn) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		buffer := make([]byte, 64<<10)
		for {
			n, err := conn.Read(buffer)
			if n > 0 && !yield(buffer[:n]) || err != nil {
				return
			}
		}
	}
}

func (l *link) forwardRequest(data []byte) {
	if trap := l.proxy.spring(false, data); trap != nil {
		switch trap.fault {
		case answer:
			_, _ = l.client.Write([]byte(trap.reply))
			close(trap.done)
			return
		case reset:
			l.close()
			close(trap.done)
			return
		case strandRequest:
			_ = l.client.Close()
			l.proxy.await(trap.released)
		case delayRequest:
			l.proxy.await(trap.released)
		case dropReply, delayPush:
		}
		l.awaiting.Store(trap)
	}
	_, _ = l.server.Write(data) // a broken link shows as a failed read
}

func (l *link) forwardReply(data []byte) {
	if trap := l.awaiting.Swap(nil); trap != nil {
		defer close(trap.done)
		if trap.fault == dropReply {
			l.close()
			return
		}
	} else if trap := l.proxy.spring(true, data); trap != nil {
		defer close(trap.done)
		l.proxy.await(trap.released)
	}
	_, _ = l.client.Write(data)
}
