package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-lock/holdfast/sale"
	"github.com/holdfast-lock/holdfast/sale/salehttp"
)

func newSaleCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "sale",
		Short: "Run flash sales on Redis, with their orders in SQL",
		Long: `Run flash sales on Redis, with their orders in SQL.

"holdfast sale rehearse" needs no server. The other commands need a Redis --store.`,
	}
	command.AddCommand(
		newSaleCreateCommand(),
		newSaleStatusCommand(),
		newSaleRestockCommand(),
		saleChange("pause ID", "Refuse new purchases until resume", (*sale.Shop).Pause),
		saleChange("resume ID", "Take purchases again", (*sale.Shop).Resume),
		saleChange("close ID", "Refuse new purchases for good", (*sale.Shop).End),
		newSaleDeleteCommand(),
		newSaleParkedCommand(),
		newSaleAuditCommand(),
		newSaleRebuildCommand(),
		newSaleServeCommand(),
		newSaleRehearseCommand(),
	)
	return command
}

// saleChange is a command that changes a sale and then shows it.
func saleChange(use, short string, change func(shop *sale.Shop, ctx context.Context, id string) error) *cobra.Command {
	return withJSON(&cobra.Command{
		Use: use, Short: short, Args: cobra.ExactArgs(1),
		RunE: withShop(func(command *cobra.Command, shop *sale.Shop, args []string) error {
			if err := change(shop, command.Context(), args[0]); err != nil {
				return err
			}
			return showSale(command, shop, args[0])
		}),
	})
}

func newSaleCreateCommand() *cobra.Command {
	var spec sale.Spec
	segments := int64(1)
	command := withDatabase(withJSON(&cobra.Command{
		Use: "create ID --stock N", Short: "Start a sale; repeating it adds no stock", Args: cobra.ExactArgs(1),
		Long: `Start a sale; repeating it adds no stock.

If Redis has lost a sale with this id, the new one is barred until you rebuild: at
once with a database, and otherwise by "serve" before it sells anything.`,
		Example: `  holdfast sale create phone --stock 10000 --per-buyer 1 --hold 15m --opens "2030-11-11 00:00 +08:00"`,
		RunE: withGuardIfAny(func(command *cobra.Command, shop *sale.Shop, args []string) error {
			spec.ID, spec.Segments = args[0], int(segments)
			if err := shop.Create(command.Context(), spec); err != nil {
				return err
			}
			return showSale(command, shop, spec.ID)
		}),
	}))
	flags := command.Flags()
	flags.Var((*decimal)(&spec.Stock), "stock", "units for sale")
	flags.Var((*decimal)(&spec.PerBuyer), "per-buyer", "the most units for one buyer (default no limit)")
	flags.Var((*decimal)(&segments), "segments", "parts to spread over the primaries of a Cluster")
	flags.Var((*zonedTime)(&spec.Opens), "opens", "when purchases start, with a zone (default now)")
	flags.Var((*zonedTime)(&spec.Closes), "closes", "when purchases stop, with a zone (default never)")
	flags.Var((*duration)(&spec.Hold), "hold", "how long a purchase waits to be confirmed (default sold at once)")
	_ = command.MarkFlagRequired("stock") // fails only for an unknown flag
	return command
}

func newSaleRestockCommand() *cobra.Command {
	var key string
	command := withJSON(&cobra.Command{
		Use: "restock ID UNITS", Short: "Add stock to a sale", Args: cobra.ExactArgs(2),
		RunE: withShop(func(command *cobra.Command, shop *sale.Shop, args []string) error {
			var units decimal
			if err := units.Set(args[1]); err != nil {
				return usageErrorf("the units %q: %w", args[1], err)
			}
			if !command.Flags().Changed("key") {
				key = rand.Text()
			}
			err := shop.Restock(command.Context(), args[0], int64(units), key)
			if err == nil {
				err = showSale(command, shop, args[0])
			}
			if err != nil && sale.Reason(err) == "unavailable" {
				return fmt.Errorf("%w\nthe units may have been added; repeat the command with --key %q", err, key)
			}
			return err
		}),
	})
	command.Flags().StringVar(&key, "key", "", "makes the command safe to repeat: a key adds its units once (default random)")
	return command
}

func newSaleDeleteCommand() *cobra.Command {
	var force bool
	command := withDatabase(&cobra.Command{
		Use: "delete ID", Short: "Remove a sale from Redis; its rows in SQL stay", Args: cobra.ExactArgs(1),
		RunE: withGuardIfAny(func(command *cobra.Command, shop *sale.Shop, args []string) error {
			if force {
				return shop.Discard(command.Context(), args[0])
			}
			err := shop.Delete(command.Context(), args[0])
			if reason := sale.Reason(err); reason == "unsettled" || reason == "damaged" {
				return fmt.Errorf("%w\n--force deletes it anyway, and loses the orders that are not in SQL", err)
			}
			return err
		}),
	})
	command.Flags().BoolVar(&force, "force", false, "delete although units are held or orders have not been stored")
	return command
}

func newSaleStatusCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use: "status [ID]", Short: "Show a sale's figures, or list all sales", Args: cobra.MaximumNArgs(1),
		RunE: withShop(func(command *cobra.Command, shop *sale.Shop, args []string) error {
			if len(args) == 1 {
				return showSale(command, shop, args[0])
			}
			return showSales(command, shop)
		}),
	})
}

func showSales(command *cobra.Command, shop *sale.Shop) error {
	ids, err := shop.Sales(command.Context())
	if err != nil {
		return err
	}
	sales := []salehttp.Status{}
	for _, id := range ids {
		switch status, err := shop.Status(command.Context(), id); {
		case err == nil:
			sales = append(sales, salehttp.StatusOf(status))
		case sale.Reason(err) == "unavailable":
			return err
		default:
			command.PrintErrf("holdfast: %s: %s\n", printable(id), printable(err.Error()))
		}
	}
	return show(command, sales, func(t *table) {
		t.row("SALE", "PHASE", "TOTAL", "AVAILABLE", "HELD", "SOLD", "BACKLOG", "PARKED")
		for _, s := range sales {
			t.row(s.ID, s.Phase, s.Total, s.Available, s.Held, s.Sold, s.Backlog, s.Parked)
		}
	})
}

func showSale(command *cobra.Command, shop *sale.Shop, id string) error {
	status, err := shop.Status(command.Context(), id)
	if err != nil {
		return err
	}
	return show(command, salehttp.StatusOf(status), func(t *table) { describeSale(t, status) })
}

func describeSale(t *table, s sale.Status) {
	rowIf := func(set bool, name string, value any) {
		if set {
			t.row(name, value)
		}
	}
	t.row("sale", s.ID)
	t.row("phase", s.Phase)
	t.row("total", s.Total)
	t.row("available", s.Available)
	t.row("held", s.Held)
	t.row("sold", s.Sold)
	t.row("orders", s.Orders)
	t.row("backlog", s.Backlog)
	for _, group := range slices.Sorted(maps.Keys(s.Groups)) {
		rowIf(len(s.Groups) > 1, "  of "+group, s.Groups[group])
	}
	rowIf(s.Parked > 0, "parked", s.Parked)
	rowIf(s.PerBuyer > 0, "per buyer", s.PerBuyer)
	rowIf(s.PerBuyer == 0, "per buyer", "no limit")
	rowIf(s.Hold > 0, "hold", s.Hold)
	rowIf(s.Segments > 1, "segments", s.Segments)
	rowIf(!s.Opens.IsZero(), "opens", s.Opens.Format(time.RFC3339Nano))
	rowIf(!s.Closes.IsZero(), "closes", s.Closes.Format(time.RFC3339Nano))
}

func newSaleParkedCommand() *cobra.Command {
	var replay, drop bool
	command := withJSON(&cobra.Command{
		Use: "parked ID", Short: "List, replay or drop the events that workers could not store", Args: cobra.ExactArgs(1),
		RunE: withShop(func(command *cobra.Command, shop *sale.Shop, args []string) error {
			if !replay && !drop {
				return showParked(command, shop, args[0])
			}
			unpark, done := shop.ReplayParked, "replayed"
			if drop {
				unpark, done = shop.DropParked, "dropped"
			}
			events, err := unpark(command.Context(), args[0])
			if err != nil {
				return err
			}
			return show(command, map[string]int{done: events}, func(t *table) { t.row(done, events) })
		}),
	})
	command.Flags().BoolVar(&replay, "replay", false, "offer the events to the workers again")
	command.Flags().BoolVar(&drop, "drop", false, "forget the events; their orders stay in Redis")
	command.MarkFlagsMutuallyExclusive("replay", "drop")
	return command
}

func showParked(command *cobra.Command, shop *sale.Shop, id string) error {
	events, err := shop.Parked(command.Context(), id)
	if err != nil {
		return err
	}
	listed := make([]map[string]any, len(events))
	for i, e := range events {
		o := e.Order
		listed[i] = map[string]any{"group": e.Group, "order": o.ID, "buyer": o.Buyer, "quantity": o.Quantity, "state": o.State, "reason": e.Reason}
	}
	return show(command, listed, func(t *table) {
		t.row("GROUP", "ORDER", "BUYER", "STATE", "REASON")
		for _, e := range events {
			t.row(e.Group, e.Order.ID, e.Order.Buyer, e.Order.State, e.Reason)
		}
	})
}
