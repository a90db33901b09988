package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-lock/holdfast/sale"
)

// saleChange is a command that changes a sale and then shows it.
func saleChange(use, short string, change func(shop *sale.Shop, ctx context.Context, id string) error) *cobra.Command {
	return withDatabase(withJSON(&cobra.Command{
		Use: use, Short: short, Args: cobra.ExactArgs(1),
		RunE: withShop(func(command *cobra.Command, shop *sale.Shop, args []string) error {
			if err := change(shop, command.Context(), args[0]); err != nil {
				return err
			}
			return showSale(command, shop, args[0], nil)
		}),
	}))
}

// saleSettings are the flags that create and edit share.
type saleSettings struct {
	perBuyer      int64
	opens, closes time.Time
	hold          time.Duration
	itemLimits    itemCounts
}

func (s *saleSettings) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.Var((*decimal)(&s.perBuyer), "per-buyer", "the most units for one buyer, of all items together; 0 is no limit")
	flags.Var(&s.itemLimits, "item-limit", "the most units of one item for one buyer; may be repeated")
	flags.Var((*zonedTime)(&s.opens), "opens", "when purchases start, with a zone, or none")
	flags.Var((*zonedTime)(&s.closes), "closes", "when purchases stop, with a zone, or none")
	flags.Var((*duration)(&s.hold), "hold", "how long a purchase waits to be confirmed; 0 sells at once")
}

// zone returns the zone that the window was typed in, to echo it in.
func (s *saleSettings) zone() *time.Location {
	if s.opens.IsZero() {
		return s.closes.Location()
	}
	return s.opens.Location()
}

func newSaleCreateCommand() *cobra.Command {
	var settings saleSettings
	var items itemCounts
	var force bool
	stock, segments := decimal(0), decimal(1)
	command := withDatabase(withJSON(&cobra.Command{
		Use: "create ID {--stock N | --item NAME=N...}", Short: "Start a sale; repeating it adds no stock", Args: cobra.ExactArgs(1),
		Example: `  holdfast sale create tea --stock 10000 --per-buyer 1 --hold 15m --opens "2030-11-11 00:00 Asia/Shanghai"
  holdfast sale create phone --item black=600 --item white=400 --item case=2000 --item-limit black=1 --per-buyer 3`,
		RunE: withShop(func(command *cobra.Command, shop *sale.Shop, args []string) error {
			spec := sale.Spec{
				ID: args[0], Stock: int64(stock), Segments: int(segments),
				PerBuyer: settings.perBuyer, Opens: settings.opens, Closes: settings.closes, Hold: settings.hold,
			}
			var err error
			if spec.Items, err = itemsOf(items.lines, settings.itemLimits.lines); err != nil {
				return err
			}
			create := shop.Create
			if force {
				create = shop.Recreate
			}
			if err := create(command.Context(), spec); err != nil {
				return hintAtForce(command.Context(), shop, spec.ID, err)
			}
			return showSale(command, shop, spec.ID, settings.zone())
		}),
	}))
	settings.addTo(command)
	flags := command.Flags()
	flags.Var(&stock, "stock", "units for sale")
	flags.Var(&items, "item", "an item and its stock; may be repeated")
	flags.Var(&segments, "segments", "parts to spread over the primaries of a Cluster")
	flags.BoolVar(&force, "force", false, "start over with the id of a deleted sale, whose buyers may then buy again")
	command.MarkFlagsOneRequired("stock", "item")
	return command
}

func itemsOf(stocks, limits []sale.Line) (items []sale.Item, err error) {
	for _, stock := range stocks {
		items = append(items, sale.Item{ID: stock.Item, Stock: stock.Quantity})
	}
	for _, limit := range limits {
		at := slices.IndexFunc(items, func(item sale.Item) bool { return item.ID == limit.Item })
		if at < 0 {
			return nil, usageErrorf("--item-limit names %q, which is not an --item", limit.Item)
		}
		items[at].PerBuyer = limit.Quantity
	}
	return items, nil
}

// hintAtForce names --force where it would help: the id is taken, but by no live sale.
func hintAtForce(ctx context.Context, shop *sale.Shop, id string, err error) error {
	if errors.Is(err, sale.ErrExists) {
		if _, missing := shop.Status(ctx, id); errors.Is(missing, sale.ErrUnknownSale) {
			return fmt.Errorf("%w\n--force starts the id over, and its buyers may then buy again", err)
		}
	}
	return err
}

func newSaleEditCommand() *cobra.Command {
	var settings saleSettings
	command := withDatabase(withJSON(&cobra.Command{
		Use: "edit ID", Short: "Change a sale's window, limits or hold, also while it runs", Args: cobra.ExactArgs(1),
		Example: `  holdfast sale edit phone --per-buyer 2 --closes none`,
		RunE: withShop(func(command *cobra.Command, shop *sale.Shop, args []string) error {
			edit := sale.Edit{
				PerBuyer: ifGiven(command, "per-buyer", &settings.perBuyer), Hold: ifGiven(command, "hold", &settings.hold),
				Opens: ifGiven(command, "opens", &settings.opens), Closes: ifGiven(command, "closes", &settings.closes),
				ItemLimits: map[string]int64{},
			}
			for _, limit := range settings.itemLimits.lines {
				edit.ItemLimits[limit.Item] = limit.Quantity
			}
			if err := shop.Edit(command.Context(), args[0], edit); err != nil {
				return err
			}
			return showSale(command, shop, args[0], settings.zone())
		}),
	}))
	settings.addTo(command)
	command.MarkFlagsOneRequired("per-buyer", "item-limit", "opens", "closes", "hold")
	return command
}

func ifGiven[T any](command *cobra.Command, flag string, value *T) *T {
	if command.Flag(flag).Changed {
		return value
	}
	return nil
}

func stockChange(use, short string, sign int64) *cobra.Command {
	var item string
	command := withKey(withDatabase(withJSON(&cobra.Command{
		Use: use, Short: short, Args: cobra.ExactArgs(2),
		RunE: withShop(func(command *cobra.Command, shop *sale.Shop, args []string) error {
			var units positive
			if err := units.Set(args[1]); err != nil {
				return usageErrorf("the units %q: %w", args[1], err)
			}
			return onceForKey(command, func(key string) error {
				change := sale.Restock{Key: key, Units: sign * int64(units.decimal), Item: item}
				if err := shop.AdjustStock(command.Context(), args[0], change); err != nil {
					return err
				}
				return showSale(command, shop, args[0], nil)
			})
		}),
	})))
	command.Flags().StringVar(&item, "item", "", "which item, in a sale that has items")
	return command
}

func newSaleDeleteCommand() *cobra.Command {
	var force bool
	command := withDatabase(&cobra.Command{
		Use: "delete ID", Short: "Remove a sale from Redis; its rows in SQL stay", Args: cobra.ExactArgs(1),
		RunE: withShop(func(command *cobra.Command, shop *sale.Shop, args []string) error {
			if force {
				return shop.Discard(command.Context(), args[0])
			}
			err := shop.Delete(command.Context(), args[0])
			if errors.Is(err, sale.ErrUnsettled) || errors.Is(err, sale.ErrDamaged) {
				return fmt.Errorf("%w\n--force deletes it anyway, and loses what no database or consumer has had", err)
			}
			return err
		}),
	})
	command.Flags().BoolVar(&force, "force", false, "delete although units are held or a consumer is behind")
	return command
}
