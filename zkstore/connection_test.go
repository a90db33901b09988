package zkstore

import (
	"encoding/binary"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

// connectToSilentServer returns both ends of a connection whose server answers only the handshake.
func connectToSilentServer(t *testing.T) (client *connection, server net.Conn) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()

	var connecting sync.WaitGroup
	defer connecting.Wait()
	connecting.Go(func() {
		var err error
		client, err = new(backend).connect(t.Context(), listener.Addr().String(), sessionInfo{})
		assert.NoError(t, err)
	})
	server, err = listener.Accept()
	require.NoError(t, err)
	require.NoError(t, binary.Read(server, binary.BigEndian, new(connectRequest)))
	response := connectResponse{Terms: sessionInfo{TimeoutMillis: 30_000, SessionID: 1, PasswordLength: 16}}
	response.Length = int32(binary.Size(response) - 4)
	require.NoError(t, binary.Write(server, binary.BigEndian, response))
	return client, server
}

func TestAWriteThatFailsDuringCloseLeaksNoGoroutine(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	for range 50 { // the driver's selects choose at random
		client, server := connectToSilentServer(t)
		var closing sync.WaitGroup
		closing.Go(client.Close)
		_, err := server.Read(make([]byte, 1)) // the request to close the session
		require.NoError(t, err)
		require.NoError(t, client.socket.Conn.(*net.TCPConn).CloseWrite())
		for range 50 {
			_, _, err = client.Exists("/")
			require.Error(t, err)
		}
		closing.Wait()
		require.NoError(t, server.Close())
	}
}
