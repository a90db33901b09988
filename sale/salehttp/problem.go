package salehttp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/holdfast-lock/holdfast/sale"
)

// problem is an error as RFC 9457 has it.
type problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Reason string `json:"reason" doc:"The cause in one word, for programs."`
	Detail string `json:"detail" doc:"The cause, for people."`
	Key    string `json:"key,omitempty" doc:"Set if a purchase may have been accepted: repeat it with this Idempotency-Key."`
	Order  *order `json:"order,omitempty" doc:"The order as it is, if its state refused a move."`
}

const problemType = "application/problem+json"

// statuses has the reasons that are not a 409.
var statuses = map[string]int{
	"invalid":       http.StatusBadRequest,
	"unauthorized":  http.StatusUnauthorized,
	"forbidden":     http.StatusForbidden,
	"unknown_sale":  http.StatusNotFound,
	"unknown_order": http.StatusNotFound,
	"unknown_path":  http.StatusNotFound,
	"wrong_method":  http.StatusMethodNotAllowed,
	"too_large":     http.StatusRequestEntityTooLarge,
	"error":         http.StatusInternalServerError,
	"damaged":       http.StatusServiceUnavailable,
	"overloaded":    http.StatusServiceUnavailable,
	"unavailable":   http.StatusServiceUnavailable,
}

func newProblem(reason, detail string) *problem {
	status := cmp.Or(statuses[reason], http.StatusConflict)
	return &problem{Title: http.StatusText(status), Status: status, Reason: reason, Detail: detail}
}

func (s *service) problemOf(ctx context.Context, err error) *problem {
	p := newProblem(sale.Reason(err), strings.TrimPrefix(err.Error(), "sale: "))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return newProblem("too_large", p.Detail)
	}
	if uncertain, ok := errors.AsType[*sale.UncertainError](err); ok {
		p.Key = uncertain.Key
	}
	if p.Status == http.StatusInternalServerError {
		s.Logger.ErrorContext(ctx, "sale: a request failed", "error", err)
	}
	return p
}

func (p *problem) write(w http.ResponseWriter) {
	if p.Status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	writeJSON(w, p.Status, problemType, p)
}

func writeJSON(w http.ResponseWriter, status int, contentType string, body any) {
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}
