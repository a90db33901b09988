// Package salehttp serves a shop over HTTP, for a back end that vouches for its
// buyers. The API describes itself at /openapi.json, and / is a live page.
package salehttp

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/sale"
)

const (
	// requestTimeout bounds a request's work, whatever the Redis client's settings.
	requestTimeout = 10 * time.Second
	// drainTimeout lets a request that has just begun be read and run to its end.
	drainTimeout = 2*requestTimeout + time.Second
)

// DefaultMaxInFlight stands in for a Config.MaxInFlight of zero.
const DefaultMaxInFlight = 10_000

// Config configures the service. The zero value suits a loopback address.
type Config struct {
	// Token, if set, must come as a bearer token with every request but those for the
	// health checks and the live page's own files.
	Token string
	// MaxInFlight is how many requests are worked on at once; more get a 503.
	MaxInFlight int
	// Metrics, if set, is served at /metrics.
	Metrics http.Handler
	// Logger receives unexpected errors. The default is slog's.
	Logger *slog.Logger
}

// Listen refuses any address but a loopback one, unless config has a token.
func Listen(address string, config Config) (net.Listener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: the address to listen on: %w", sale.ErrInvalid, err)
	}
	if !resolved.IP.IsLoopback() && config.Token == "" {
		return nil, fmt.Errorf("%w: %q is not a loopback address, so it needs a bearer token", sale.ErrInvalid, address)
	}
	return net.ListenTCP("tcp", resolved)
}

// Serve serves shop on listener until ctx ends. Then it finishes the requests in
// progress and returns nil.
func Serve(ctx context.Context, listener net.Listener, shop *sale.Shop, config Config) error {
	server := &http.Server{
		Handler:     Handler(shop, config),
		ReadTimeout: requestTimeout, WriteTimeout: drainTimeout, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 32 << 10,
	}
	drained := make(chan error, 1)
	stop := context.AfterFunc(ctx, func() {
		draining, cancel := context.WithTimeout(context.Background(), drainTimeout)
		defer cancel()
		drained <- errors.Join(server.Shutdown(draining), server.Close())
	})
	defer stop()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return <-drained
}

type service struct {
	Config
	shop     *sale.Shop
	mux      *http.ServeMux
	inFlight atomic.Int64
	outcomes counters
}

// Handler returns the service, for a server of your own.
func Handler(shop *sale.Shop, config Config) http.Handler {
	config.MaxInFlight, config.Logger = cmp.Or(config.MaxInFlight, DefaultMaxInFlight), cmp.Or(config.Logger, slog.Default())
	s := &service{Config: config, shop: shop, mux: http.NewServeMux()}
	s.registerAPI()
	s.registerPage()
	s.mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	s.mux.HandleFunc("GET /readyz", s.ready)
	if s.Metrics != nil {
		s.mux.Handle("GET /metrics", s.authorized(s.Metrics))
	}
	s.mux.Handle("/", s.authorized(http.HandlerFunc(s.noRoute)))
	return s.mux
}

func (s *service) authorized(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.Token != "" {
			scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
			if !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare([]byte(strings.TrimSpace(token)), []byte(s.Token)) != 1 {
				w.Header().Set("WWW-Authenticate", "Bearer")
				newProblem("unauthorized", "the request needs the service's bearer token").write(w)
				return
			}
		} else if r.Method == http.MethodPost && r.Header.Get("Origin") != "" {
			// Any web page can make its visitor's browser post to a loopback address.
			newProblem("forbidden", "without a bearer token, the service takes no changes from a browser").write(w)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// admit sheds the requests beyond MaxInFlight, and bounds the time of the others.
func (s *service) admit(route route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer s.inFlight.Add(-1)
		if s.inFlight.Add(1) > int64(s.MaxInFlight) {
			s.outcomes.add("overloaded")
			newProblem("overloaded", "too many requests are in progress; nothing was changed").write(w)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		if body, failure := route.handle(ctx, w, r); failure != nil {
			failure.write(w)
		} else {
			writeJSON(w, route.status, jsonType, body)
		}
	})
}

func (s *service) noRoute(w http.ResponseWriter, r *http.Request) {
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		other := *r
		other.Method = method
		if _, pattern := s.mux.Handler(&other); pattern != "/" {
			w.Header().Set("Allow", method)
			newProblem("wrong_method", "this path takes "+method).write(w)
			return
		}
	}
	newProblem("unknown_path", "no such path; see /openapi.json").write(w)
}

// ready asks only Redis, since purchases go on while SQL is down.
func (s *service) ready(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
	defer cancel()
	if _, err := s.shop.Sales(ctx); err != nil {
		newProblem("unavailable", "Redis does not answer").write(w)
		return
	}
	_, _ = fmt.Fprintln(w, "ok")
}
