package salehttp

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/holdfast-lock/holdfast/sale"
)

// maxBody has room for the longest buyer and meta with every byte escaped.
const maxBody = 32 << 10

type purchase struct {
	Buyer    string          `json:"buyer" minLength:"1" maxLength:"256" doc:"Compared exactly. Your back end vouches for it."`
	Quantity wholeNumber     `json:"quantity,omitempty" minimum:"1" default:"1"`
	Meta     json.RawMessage `json:"meta,omitempty" doc:"Any JSON of up to 4096 bytes, kept with the order."`
}

type extension struct {
	Seconds wholeNumber `json:"seconds" minimum:"1" doc:"The hold lasts at least this long from now."`
}

// wholeNumber refuses null, which would otherwise pass for the default.
type wholeNumber int64

func (n *wholeNumber) UnmarshalJSON(text []byte) error {
	parsed, err := strconv.ParseInt(string(text), 10, 64)
	if *n = wholeNumber(parsed); err != nil {
		return fmt.Errorf("a quantity or a number of seconds must be a whole number, not %.40s", text)
	}
	return nil
}

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// readBody reads one JSON object, whatever the Content-Type says.
func readBody(w http.ResponseWriter, r *http.Request, into any) error {
	body := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(body)
	body.Reset()
	_, err := body.ReadFrom(http.MaxBytesReader(w, r.Body, maxBody))
	if err == nil {
		err = decode(body.Bytes(), into)
	}
	if err != nil {
		return fmt.Errorf("%w: the body: %w", sale.ErrInvalid, err)
	}
	return nil
}

func decode(body []byte, into any) error {
	if body = bytes.TrimSpace(body); !bytes.HasPrefix(body, []byte("{")) || !utf8.Valid(body) {
		return errors.New("it must be a JSON object in UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s must be a %s, not a %s", mismatch.Field, mismatch.Type, mismatch.Value)
	}
	if err == nil && decoder.InputOffset() < int64(len(body)) {
		return errors.New("there is more after the JSON object")
	}
	return err
}

func readPurchase(w http.ResponseWriter, r *http.Request) (sale.Request, error) {
	body := purchase{Quantity: 1}
	err := readBody(w, r, &body)
	keys := r.Header["Idempotency-Key"]
	switch {
	case err != nil:
	case len(keys) > 1:
		err = fmt.Errorf("%w: there are %d Idempotency-Key headers", sale.ErrInvalid, len(keys))
	case strings.ContainsRune(body.Buyer, utf8.RuneError):
		// Every lone surrogate decodes to this, which would make different buyers one.
		err = fmt.Errorf("%w: the buyer has U+FFFD or half of a surrogate pair", sale.ErrInvalid)
	}
	return sale.Request{
		Sale: r.PathValue("sale"), Buyer: body.Buyer, Quantity: int64(body.Quantity),
		Key: strings.Join(keys, ""), Meta: metaText(body.Meta),
	}, err
}

// metaText is how meta is stored: as JSON, except that a string loses its quotes
// if it cannot then be taken for JSON. metaJSON is the inverse.
func metaText(meta json.RawMessage) string {
	if len(meta) == 0 || string(meta) == "null" {
		return ""
	}
	var text string
	if json.Unmarshal(meta, &text) == nil && text != "" && !json.Valid([]byte(text)) && !strings.ContainsAny(text, "\x00\ufffd") {
		return text
	}
	return string(meta)
}

func metaJSON(text string) json.RawMessage {
	if text == "" || json.Valid([]byte(text)) {
		return json.RawMessage(text)
	}
	quoted, _ := json.Marshal(text) // a string always encodes
	return quoted
}

type order struct {
	ID       string          `json:"id"`
	Sale     string          `json:"sale"`
	Buyer    string          `json:"buyer"`
	Quantity int64           `json:"quantity"`
	State    sale.State      `json:"state" enum:"held,sold,cancelled,expired,refunded"`
	Meta     json.RawMessage `json:"meta,omitempty"`
	Created  string          `json:"created" format:"date-time"`
	Updated  string          `json:"updated" format:"date-time"`
	Expires  string          `json:"expires,omitempty" format:"date-time" doc:"When the hold ends or would have."`
	Replayed bool            `json:"replayed" doc:"An earlier request with this key made the order."`
}

func orderOf(o sale.Order) *order {
	return &order{
		o.ID, o.Sale, o.Buyer, o.Quantity, o.State, metaJSON(o.Meta),
		timeText(o.Created), timeText(o.Updated), timeText(o.Expires), o.Replayed,
	}
}

// timeText is several times cheaper to encode than a time.Time.
func timeText(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Format(time.RFC3339Nano)
}

// Status is a [sale.Status] as JSON has it.
type Status struct {
	ID          string           `json:"id"`
	Incarnation string           `json:"incarnation"`
	Phase       sale.Phase       `json:"phase" enum:"scheduled,open,paused,ended,barred"`
	Total       int64            `json:"total" doc:"Always available + held + sold."`
	Available   int64            `json:"available"`
	Held        int64            `json:"held"`
	Sold        int64            `json:"sold"`
	Orders      int64            `json:"orders"`
	Backlog     int64            `json:"backlog" doc:"Events that the slowest consumer group has yet to store."`
	Groups      map[string]int64 `json:"groups" doc:"The backlog of each consumer group."`
	Parked      int64            `json:"parked"`
	PerBuyer    int64            `json:"per_buyer" doc:"0 is no limit."`
	Segments    int              `json:"segments"`
	HoldSeconds float64          `json:"hold_seconds"`
	Opens       time.Time        `json:"opens,omitzero"`
	Closes      time.Time        `json:"closes,omitzero"`
}

// StatusOf converts a status for JSON.
func StatusOf(s sale.Status) Status {
	return Status{
		ID: s.ID, Incarnation: s.Incarnation, Phase: s.Phase, Total: s.Total, Available: s.Available, Held: s.Held, Sold: s.Sold,
		Orders: s.Orders, Backlog: s.Backlog, Groups: s.Groups, Parked: s.Parked,
		PerBuyer: s.PerBuyer, Segments: s.Segments, HoldSeconds: s.Hold.Seconds(), Opens: s.Opens, Closes: s.Closes,
	}
}

type catalog struct {
	Sales []string `json:"sales"`
}
