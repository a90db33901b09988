package salehttp

import (
	"context"
	"net/http"
	"time"

	"github.com/holdfast-lock/holdfast/sale"
)

// maxSettingsBody has room for a sale with the most items.
const maxSettingsBody = 1 << 20

func (s *service) adminRoutes() []route {
	onceForEachKey := keyUse{doc: "A key changes the stock once.", required: true}
	return []route{
		{
			pattern: "PUT /sales/{sale}", name: "create", summary: "Create a sale; repeating it adds no stock", role: admin,
			query:  []parameter{{name: "force", doc: "If true, starts over with the id of a deleted sale that had sold units."}},
			action: does(s.create), status: http.StatusCreated, maxBody: maxSettingsBody,
		},
		{pattern: "PATCH /sales/{sale}", name: "edit", summary: "Change a sale's settings", role: admin, action: does(s.edit), maxBody: maxSettingsBody},
		{pattern: "POST /sales/{sale}/restock", name: "restock", summary: "Add stock", role: admin, key: onceForEachKey, action: s.adjustStock(+1)},
		{pattern: "POST /sales/{sale}/withdraw", name: "withdraw", summary: "Take unsold stock away", role: admin, key: onceForEachKey, action: s.adjustStock(-1)},
		{pattern: "POST /sales/{sale}/pause", name: "pause", summary: "Refuse new purchases until it is resumed", role: admin, action: s.change(s.shop.Pause)},
		{pattern: "POST /sales/{sale}/resume", name: "resume", summary: "Take purchases again", role: admin, action: s.change(s.shop.Resume)},
		{pattern: "POST /sales/{sale}/close", name: "close", summary: "Refuse new purchases for good", role: admin, action: s.change(s.shop.End)},
		{
			pattern: "DELETE /sales/{sale}", name: "delete", summary: "Remove a sale from Redis; its rows in SQL stay", role: admin,
			query:  []parameter{{name: "force", doc: "If true, deletes it although units are held or a consumer is behind."}},
			action: does(s.delete),
		},
	}
}

// changed answers a change with the sale's figures.
func (s *service) changed(r request, err error) (Status, error) {
	if err != nil {
		return Status{}, err
	}
	return s.status(r, noBody{})
}

// change is the action of a call that needs only the sale's id.
func (s *service) change(call func(context.Context, string) error) action {
	return does(func(r request, _ noBody) (Status, error) { return s.changed(r, call(r.ctx, r.sale())) })
}

// echoZones shows the window in the zones that it was sent in, so that the sender can check it.
func echoZones(status Status, opens, closes moment) Status {
	status.Opens, status.Closes = status.Opens.In(opens.time.Location()), status.Closes.In(closes.time.Location())
	return status
}

type newSale struct {
	Stock    field[count]     `json:"stock,omitzero" minimum:"0" doc:"Required, unless there are items."`
	Items    field[[]newItem] `json:"items,omitzero" doc:"Variants, each with its own stock."`
	PerBuyer field[limit]     `json:"per_buyer,omitzero" minimum:"0" doc:"The most units for one buyer, of all items together. 0 is no limit."`
	Opens    field[moment]    `json:"opens,omitzero" doc:"When purchases start. It needs a zone."`
	Closes   field[moment]    `json:"closes,omitzero" doc:"When purchases stop. It needs a zone."`
	Hold     field[period]    `json:"hold,omitzero" doc:"How long a purchase waits to be confirmed: seconds, or a text with a unit. 0 sells at once."`
	Segments field[count]     `json:"segments,omitzero" minimum:"1" maximum:"64"`
}

type newItem struct {
	ID       field[name]  `json:"id"`
	Stock    field[count] `json:"stock" minimum:"0"`
	PerBuyer field[limit] `json:"per_buyer,omitzero" minimum:"0" doc:"0 is no limit."`
}

func (s *service) create(r request, body newSale) (Status, error) {
	force, err := r.flag("force")
	if err != nil {
		return Status{}, err
	}
	spec := sale.Spec{
		ID: r.sale(), Stock: int64(body.Stock.value), PerBuyer: int64(body.PerBuyer.value), Segments: int(body.Segments.value),
		Opens: body.Opens.value.time, Closes: body.Closes.value.time, Hold: time.Duration(body.Hold.value),
	}
	for _, item := range body.Items.value {
		if !item.Stock.set {
			return Status{}, invalid("the item %q needs stock", item.ID.value)
		}
		spec.Items = append(spec.Items, sale.Item{ID: string(item.ID.value), Stock: int64(item.Stock.value), PerBuyer: int64(item.PerBuyer.value)})
	}
	if !body.Stock.set && spec.Items == nil {
		return Status{}, invalid("the body needs stock or items")
	}
	create := s.shop.Create
	if force {
		create = s.shop.Recreate
	}
	status, err := s.changed(r, create(r.ctx, spec))
	return echoZones(status, body.Opens.value, body.Closes.value), err
}

type saleEdit struct {
	PerBuyer field[limit]      `json:"per_buyer,omitzero" minimum:"0" doc:"0 is no limit. Orders that exist stay."`
	Opens    field[moment]     `json:"opens,omitzero" doc:"null removes it."`
	Closes   field[moment]     `json:"closes,omitzero" doc:"null removes it."`
	Hold     field[period]     `json:"hold,omitzero" doc:"For new purchases: seconds, or a text with a unit. 0 sells at once."`
	Items    field[[]itemEdit] `json:"items,omitzero"`
}

type itemEdit struct {
	ID       field[name]  `json:"id"`
	PerBuyer field[limit] `json:"per_buyer" minimum:"0" doc:"0 is no limit."`
}

func (s *service) edit(r request, body saleEdit) (Status, error) {
	timeOf := func(m moment) time.Time { return m.time }
	edit := sale.Edit{
		PerBuyer: ifSet(body.PerBuyer, func(l limit) int64 { return int64(l) }),
		Opens:    ifSet(body.Opens, timeOf), Closes: ifSet(body.Closes, timeOf),
		Hold:       ifSet(body.Hold, func(p period) time.Duration { return time.Duration(p) }),
		ItemLimits: map[string]int64{},
	}
	for _, item := range body.Items.value {
		id := string(item.ID.value)
		if _, twice := edit.ItemLimits[id]; twice || !item.PerBuyer.set {
			return Status{}, invalid("the item %q must be given once, with per_buyer", id)
		}
		edit.ItemLimits[id] = int64(item.PerBuyer.value)
	}
	if !body.PerBuyer.set && !body.Opens.set && !body.Closes.set && !body.Hold.set && len(edit.ItemLimits) == 0 {
		return Status{}, invalid("the body needs per_buyer, opens, closes, hold or items")
	}
	status, err := s.changed(r, s.shop.Edit(r.ctx, r.sale(), edit))
	return echoZones(status, body.Opens.value, body.Closes.value), err
}

type stockChange struct {
	Units field[quantity] `json:"units" minimum:"1"`
	Item  field[name]     `json:"item,omitzero" doc:"Which item, in a sale that has items."`
}

func (s *service) adjustStock(sign int64) action {
	return does(func(r request, body stockChange) (Status, error) {
		if !body.Units.set {
			return Status{}, invalid("the body needs units")
		}
		change := sale.Restock{Key: r.key, Units: sign * int64(body.Units.value), Item: string(body.Item.value)}
		return s.changed(r, s.shop.AdjustStock(r.ctx, r.sale(), change))
	})
}

type deleted struct {
	Deleted string `json:"deleted" doc:"The sale's id."`
}

func (s *service) delete(r request, _ noBody) (deleted, error) {
	force, err := r.flag("force")
	if err != nil {
		return deleted{}, err
	}
	remove := s.shop.Delete
	if force {
		remove = s.shop.Discard
	}
	return deleted{r.sale()}, remove(r.ctx, r.sale())
}
