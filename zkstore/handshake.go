package zkstore

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// The store makes the handshake itself, and gives the driver one connection at a
// time. The driver would hide the granted timeout, wait a second between
// attempts, and send old requests on a new session once the old one expires.

var errExpired = fmt.Errorf("%w: the session has expired", store.ErrLost)

// sessionInfo is a session as a handshake states it. Both messages have these fields.
type sessionInfo struct {
	TimeoutMillis  int32
	SessionID      int64 // zero asks for a new session, or says that it has expired
	PasswordLength int32
	Password       [16]byte
}

func (t sessionInfo) timeout() time.Duration {
	return time.Duration(t.TimeoutMillis) * time.Millisecond
}

type connectRequest struct {
	Length, Protocol int32
	LastZxid         int64 // zero, since a Sync follows
	Terms            sessionInfo
}

type connectResponse struct {
	Length, Protocol int32
	Terms            sessionInfo
}

// handshake dials a server and opens or resumes a session there.
func handshake(ctx context.Context, address string, config *tls.Config, asked sessionInfo) (*handshakenConn, error) {
	dial := new(net.Dialer).DialContext
	if config != nil {
		dial = (&tls.Dialer{Config: config}).DialContext
	}
	conn, err := dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	g := &handshakenConn{Conn: conn}
	if err = g.exchange(asked); !stop() {
		err = errors.New("no answer to the handshake")
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	return g, nil
}

// handshakenConn is a connection whose handshake is done. It drops the driver's, and
// replays the server's answer.
type handshakenConn struct {
	net.Conn
	granted sessionInfo
	reader  io.Reader
	muted   atomic.Bool
}

func (g *handshakenConn) exchange(asked sessionInfo) error {
	asked.PasswordLength = int32(len(asked.Password))
	request := connectRequest{Terms: asked}
	request.Length = int32(binary.Size(request) - 4)
	if err := binary.Write(g.Conn, binary.BigEndian, request); err != nil {
		return err
	}
	var answer bytes.Buffer
	var response connectResponse
	reader := bufio.NewReaderSize(g.Conn, 32<<10)
	if err := binary.Read(io.TeeReader(reader, &answer), binary.BigEndian, &response); err != nil {
		return fmt.Errorf("reading the handshake: %w", err)
	}
	// Newer servers add a flag, which the driver reads on from the connection.
	if extra := int(response.Length) + 4 - answer.Len(); extra < 0 || extra > 16 {
		return errors.New("the server does not speak ZooKeeper's protocol")
	}
	if response.Terms.SessionID == 0 || response.Terms.TimeoutMillis <= 0 {
		return errExpired
	}
	g.granted, g.reader = response.Terms, io.MultiReader(&answer, reader)
	g.muted.Store(true)
	return nil
}

func (g *handshakenConn) Read(p []byte) (int, error) { return g.reader.Read(p) }

// Write never fails. The driver answers a request once for a failed write, once for the
// lost connection and once for Close, and blocks for ever on the third answer. So a failed
// write closes the socket, and the driver learns of it from its next read.
func (g *handshakenConn) Write(p []byte) (int, error) {
	if !g.muted.Swap(false) {
		if _, err := g.Conn.Write(p); err != nil {
			_ = g.Close()
		}
	}
	return len(p), nil
}
