package sale

import (
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
)

const someToken = "AAAAAAAAAAAAAAAAAAAAAA"

// Ids and key names that are already stored must mean the same in every release.
func TestStoredNamesNeverChange(t *testing.T) {
	shop := New(nil)
	defer shop.Close()
	h := shop.newHandle(Settings{Info: Info{Spec: Spec{ID: "手 a", Segments: 10}, Incarnation: "12345678"}}, "epoch", false)
	g := h.segmentOf("u1")
	require.Equal(t, "sale:{bwu}~E6~89~8B~20a:5:state", g.keys[0])
	require.Equal(t, "~E6~89~8B~20a.12345678.5.nZZ4mjQP_bZX6TWlaHcZyQ", g.idPrefix+string(appendToken(nil, "u1", "k")))
}

func FuzzOrderID(f *testing.F) {
	for _, seed := range []string{"phone", "a.b~2E", "手机", "p.12345678.0." + someToken, "~70.12345678.00." + someToken, "%.12345678.64.", "..."} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if id, err := parseOrderID(text); err == nil {
			require.Equal(t, text, id.String(), "an order has one spelling")
			require.Less(t, id.segment, MaxSegments)
		} else {
			require.ErrorIs(t, err, ErrUnknownOrder)
		}
		if checkSaleID(text) == nil {
			id := orderID{text, "12345678", MaxSegments - 1, someToken}
			parsed, err := parseOrderID(id.String())
			require.NoError(t, err)
			require.Equal(t, id, parsed)
			require.Equal(t, id.String(), url.PathEscape(id.String()))
		}
	})
}

// FuzzScriptReplies splits its input at '|' into a reply, with numbers as numbers.
func FuzzScriptReplies(f *testing.F) {
	const record = "h,1800000000000,5,900000,2,abcdef,u,1\t{\"a\":\t1}"
	const bundle = "s,1800000000000,5,0,3/0:1/1:2,abcdef;W3sia2V5IjoiayIsInF1YW50aXR5IjoxfV0,u\t"
	for _, seed := range []string{
		"1800000000000|0|0|0|0|0", "1800000000000|0|1|0|0|11", "1800000000000|0|0|0|0|1|1|" + record + "||0|0|", record + "|0",
		"0|-1|0|0|1-0|1|" + someToken + "\x00" + record, "0|-1|0|0|1-0|1|" + someToken + "\x00" + bundle, "0|5|0|0|1-0|1|+k\x005/1",
		"format|1|incarnation|x|segments|2|sent:1|5|done:g|1", "format|1|incarnation|x|segments|-1", "format|3", "item:0|1,2,3,4", "",
	} {
		f.Add(seed)
	}
	shop := New(nil)
	defer shop.Close()
	h := shop.newHandle(Settings{Info: Info{Spec: Spec{ID: "phone", Segments: 1, Items: []Item{{ID: "a"}, {ID: "b"}}}}}, "epoch", false)
	f.Fuzz(func(t *testing.T, text string) {
		g, texts := h.home(), strings.Split(text, "|")
		reply := make([]any, len(texts))
		for i, element := range texts {
			reply[i] = element
			if n, err := strconv.ParseInt(element, 10, 64); err == nil {
				reply[i] = n
			}
		}
		result := redisio.Result{Reply: []any{int64(1), "mark", int64(-1), "", reply}}
		request := &Request{Buyer: "u", Quantity: 2, Items: []Line{{"a", 2}}}
		p, err := newPurchase(h, request, nil)
		require.NoError(t, err)
		if (purchaseCodec{replicated: true}).Decode([]*purchase{p}, result); p.err == nil && p.outcome <= accepted {
			var order Order
			err := p.order(request, 0, &order)
			require.True(t, err != nil || order.Quantity == 2 && !order.Created.IsZero())
		}
		moveCodec{replicated: true}.Decode([]*move{{segment: g}}, result)
		if summary, err := decodeSummary("phone", strings.Join(texts, "\x00")); err == nil && summary.settings.Incarnation != "" {
			require.InDelta(t, MaxSegments/2+0.5, summary.settings.Segments, MaxSegments/2)
		}
		d, _ := g.decodeDelivery(texts)
		for _, e := range d.entries {
			for _, order := range e.orders {
				again, _, err := g.decodeOrder(tokenOf(order.ID), g.recordOf(order))
				require.NoError(t, err)
				require.Equal(t, g.recordOf(order), g.recordOf(again))
			}
		}
	})
}
