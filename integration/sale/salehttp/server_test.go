package salehttp_test

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/sale/salehttp"
)

func TestOverloadIsShedAndADrainFinishesRequests(t *testing.T) {
	f := newFixture(t, salehttp.Config{MaxInFlight: 1})
	trap := f.proxy.DelayRequest("slowpoke")
	slow := make(chan response)
	go func() { slow <- f.send(buy, `{"buyer":"slowpoke"}`) }()
	<-trap.Sprung()
	f.requireProblem(f.send(buy, `{"buyer":"u"}`), 503, "overloaded")
	f.requireProblem(f.send("GET /sales/phone", ""), 503, "overloaded")
	require.JSONEq(t, `{"overloaded":1}`, f.must("GET /outcomes", "").text, "only purchases are counted")
	f.must("GET /healthz", "")

	f.stop()
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", strings.TrimPrefix(f.url, "http://"))
		return err != nil || conn.Close() != nil
	}, time.Minute, time.Millisecond)
	require.Empty(t, f.stopped)
	trap.Release()
	require.Equal(t, http.StatusCreated, (<-slow).status)
	require.NoError(t, <-f.stopped)
}

func TestUnknownOutcomeGivesTheKeyToRetryWith(t *testing.T) {
	f := newFixture(t, salehttp.Config{})
	f.send(buy, `{"buyer":"loads the script"}`)
	f.proxy.DropReply("alice")
	unknown := f.send(buy, `{"buyer":"alice"}`)
	f.requireProblem(unknown, 503, "unavailable")
	require.Equal(t, true, f.send(buy, `{"buyer":"alice"}`, "Idempotency-Key", unknown.json["key"].(string)).json["replayed"])

	f.proxy.Refuse()
	f.requireProblem(f.send("GET /readyz", ""), 503, "unavailable")
	require.Equal(t, http.StatusOK, f.send("GET /healthz", "").status)
}

// stall sends half of a purchase, and returns once the service has begun to read its body.
func stall(t *testing.T, url string) *bufio.Reader {
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = io.WriteString(conn, buy+" HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: 20\r\n\r\n{")
	require.NoError(t, err)
	reader := bufio.NewReader(conn)
	answer, err := http.ReadResponse(reader, nil)
	require.NoError(t, err)
	require.NoError(t, answer.Body.Close())
	require.Equal(t, http.StatusContinue, answer.StatusCode)
	return reader
}

func TestSlowClientsDoNotUseUpTheCapacity(t *testing.T) {
	f := newFixture(t, salehttp.Config{MaxInFlight: 1})
	for range 20 {
		stall(t, f.url)
	}
	// A retry would succeed anyway once the slow clients time out, so the first answer counts.
	require.NotContains(t, f.send(buy, `{"buyer":"u"}`).text, "overloaded")
	f.must(buy, `{"buyer":"v"}`)
}

func TestASlowClientGets408WithoutSocketAddresses(t *testing.T) {
	f := newFixture(t, salehttp.Config{})
	server := httptest.NewUnstartedServer(salehttp.Handler(f.shop, salehttp.Config{}))
	server.Config.ReadTimeout, server.Config.ReadHeaderTimeout = 200*time.Millisecond, time.Minute
	server.Start()
	defer server.Close()
	answer, err := http.ReadResponse(stall(t, server.URL), nil)
	require.NoError(t, err)
	defer answer.Body.Close()
	text, err := io.ReadAll(answer.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusRequestTimeout, answer.StatusCode)
	require.NotContains(t, string(text), "127.0.0.1")
}

func TestALostSaleGives503UntilItIsBack(t *testing.T) {
	f := newStoredFixture(t)
	confirm := "POST " + f.must(buy, `{"buyer":"u"}`, key, "k").header.Get("Location") + "/confirm"
	release := f.loseRedis()
	for _, line := range []string{confirm, "GET /sales/phone", "GET /readyz"} {
		testserver.Await(t, "news of the recovery", func() error {
			r := f.send(line, "")
			f.requireProblem(r, 503, "unavailable")
			if r.json["phase"] != "recovering" {
				return errors.New(r.text)
			}
			return nil
		})
	}
	release()
	require.Equal(t, "sold", f.must(confirm, "").json["state"])
	f.must("GET /readyz", "")
}
