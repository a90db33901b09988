package salehttp

import (
	"context"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/holdfast-lock/holdfast/sale"
)

const jsonType = "application/json"

// handler returns the body of the answer, or else why there is none.
type handler func(context.Context, http.ResponseWriter, *http.Request) (any, *problem)

// route is one operation. The handler and the OpenAPI document both come from it.
type route struct {
	pattern, name, summary string
	takes, gives           any // a value of each body's type
	status                 int
	handle                 handler
}

func (s *service) routes() []route {
	const ok = http.StatusOK
	return []route{
		{"POST /sales/{sale}/orders", "buy", "Buy units", purchase{}, order{}, http.StatusCreated, s.buy},
		{"GET /sales/{sale}", "status", "Show a sale's figures", nil, Status{}, ok, s.status},
		{"GET /sales", "sales", "List the sales", nil, catalog{}, ok, s.sales},
		{"GET /orders/{order}", "order", "Look up an order", nil, order{}, ok, s.move(s.shop.Order)},
		{"POST /orders/{order}/confirm", "confirm", "Sell a held order", nil, order{}, ok, s.move(s.shop.Confirm)},
		{"POST /orders/{order}/cancel", "cancel", "Cancel a held order", nil, order{}, ok, s.move(s.shop.Cancel)},
		{"POST /orders/{order}/refund", "refund", "Refund a sold order", nil, order{}, ok, s.move(s.shop.Refund)},
		{"POST /orders/{order}/extend", "extend", "Extend a hold", extension{}, order{}, ok, s.extend},
	}
}

func (s *service) registerAPI() {
	document := huma.DefaultConfig("holdfast sale", "1").OpenAPI
	if s.Token != "" {
		document.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}}
		document.Security = []map[string][]string{{"token": {}}}
	}
	for _, route := range s.routes() {
		document.AddOperation(route.describe(document.Components.Schemas))
		s.mux.Handle(route.pattern, s.authorized(s.admit(route)))
	}
	s.mux.Handle("GET /openapi.json", s.authorized(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, jsonType, document)
	})))
}

func (r route) describe(schemas huma.Registry) *huma.Operation {
	content := func(mediaType string, body any) map[string]*huma.MediaType {
		return map[string]*huma.MediaType{mediaType: {Schema: schemas.Schema(reflect.TypeOf(body), true, "")}}
	}
	text := &huma.Schema{Type: huma.TypeString}
	method, path, _ := strings.Cut(r.pattern, " ")
	operation := &huma.Operation{
		Method: method, Path: path, OperationID: r.name, Summary: r.summary,
		Responses: map[string]*huma.Response{
			strconv.Itoa(r.status): {Description: http.StatusText(r.status), Content: content(jsonType, r.gives)},
		},
	}
	for status, meaning := range map[string]string{
		"409":     "Refused; nothing was changed.",
		"503":     "The outcome is unknown. Repeat the request after Retry-After seconds.",
		"default": "Any other failure.",
	} {
		if status != "409" || method == http.MethodPost {
			operation.Responses[status] = &huma.Response{Description: meaning, Content: content(problemType, problem{})}
		}
	}
	for part := range strings.SplitSeq(path, "/") {
		if name := strings.Trim(part, "{}"); name != part {
			operation.Parameters = append(operation.Parameters, &huma.Param{Name: name, In: "path", Required: true, Schema: text})
		}
	}
	if r.takes != nil {
		operation.RequestBody = &huma.RequestBody{Required: true, Content: content(jsonType, r.takes)}
	}
	if _, buying := r.takes.(purchase); buying {
		operation.Parameters = append(operation.Parameters, &huma.Param{
			Name: "Idempotency-Key", In: "header", Schema: text,
			Description: "Makes the request safe to repeat. It belongs to the buyer, and lasts as long as the sale.",
		})
	}
	return operation
}

func (s *service) buy(ctx context.Context, w http.ResponseWriter, r *http.Request) (any, *problem) {
	var made sale.Order
	request, err := readPurchase(w, r)
	if err == nil {
		made, err = s.shop.Buy(ctx, request)
	}
	s.outcomes.add(sale.Outcome(made, err))
	if err != nil {
		return nil, s.problemOf(ctx, err)
	}
	w.Header()["Location"] = []string{"/orders/" + made.ID}
	return orderOf(made), nil
}

func (s *service) move(call func(context.Context, string) (sale.Order, error)) handler {
	return func(ctx context.Context, _ http.ResponseWriter, r *http.Request) (any, *problem) {
		moved, err := call(ctx, r.PathValue("order"))
		if err == nil {
			return orderOf(moved), nil
		}
		failure := s.problemOf(ctx, err)
		if moved.ID != "" {
			failure.Order = orderOf(moved)
		}
		return nil, failure
	}
}

func (s *service) extend(ctx context.Context, w http.ResponseWriter, r *http.Request) (any, *problem) {
	var body extension
	if err := readBody(w, r, &body); err != nil {
		return nil, s.problemOf(ctx, err)
	}
	if most := wholeNumber(sale.MaxHold / time.Second); body.Seconds < 1 || body.Seconds > most {
		return nil, newProblem("invalid", "seconds must be from 1 to "+strconv.Itoa(int(most)))
	}
	return s.move(func(ctx context.Context, id string) (sale.Order, error) {
		return s.shop.ExtendHold(ctx, id, time.Duration(body.Seconds)*time.Second)
	})(ctx, w, r)
}

func (s *service) status(ctx context.Context, _ http.ResponseWriter, r *http.Request) (any, *problem) {
	status, err := s.shop.Status(ctx, r.PathValue("sale"))
	if err != nil {
		return nil, s.problemOf(ctx, err)
	}
	return StatusOf(status), nil
}

func (s *service) sales(ctx context.Context, _ http.ResponseWriter, _ *http.Request) (any, *problem) {
	ids, err := s.shop.Sales(ctx)
	if err != nil {
		return nil, s.problemOf(ctx, err)
	}
	return catalog{ids}, nil
}
