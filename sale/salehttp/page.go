package salehttp

import (
	"embed"
	"net/http"
	"sync"
	"sync/atomic"
)

//go:embed page
var pageFiles embed.FS

// registerPage serves the live page. Its files hold no data, so they need no token.
func (s *service) registerPage() {
	for pattern, file := range map[string]string{"GET /{$}": "live.html", "GET /live.js": "live.js", "GET /live.css": "live.css"} {
		s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Security-Policy", "default-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'")
			http.ServeFileFS(w, r, pageFiles, "page/"+file)
		})
	}
	s.mux.Handle("GET /outcomes", s.authorized(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, jsonType, s.outcomes.snapshot())
	})))
}

// counters counts this service's purchases by outcome.
type counters struct{ byName sync.Map }

func (c *counters) add(name string) {
	counter, known := c.byName.Load(name)
	if !known {
		counter, _ = c.byName.LoadOrStore(name, new(atomic.Int64))
	}
	counter.(*atomic.Int64).Add(1)
}

func (c *counters) snapshot() map[string]int64 {
	counts := map[string]int64{}
	for name, counter := range c.byName.Range {
		counts[name.(string)] = counter.(*atomic.Int64).Load()
	}
	return counts
}
