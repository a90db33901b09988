package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-lock/holdfast/sale"
	"github.com/holdfast-lock/holdfast/sale/salehttp"
	"github.com/holdfast-lock/holdfast/sale/sqlorders"
)

// faultsShown keeps a table readable. JSON has them all.
const faultsShown = 20

func newSaleAuditCommand() *cobra.Command {
	wait := 10 * time.Second
	var repair bool
	command := withDatabase(withJSON(&cobra.Command{
		Use:   "audit ID",
		Short: "Prove that the stock adds up and that SQL agrees with Redis",
		Long: `Recount a sale's orders in Redis, prove that total = available + held + sold, and
compare every order with its row in SQL. The exit status is 0 only if all agree.`,
		Args: cobra.ExactArgs(1),
		RunE: withOrders(func(command *cobra.Command, shop *sale.Shop, orders *sqlorders.Store, args []string) error {
			if repair {
				if err := orders.Repair(command.Context(), shop, args[0]); err != nil {
					return err
				}
			}
			audit, err := orders.Audit(command.Context(), shop, args[0], wait)
			if err != nil {
				return err
			}
			return errors.Join(show(command, salehttp.AuditOf(audit), func(t *table) { describeAudit(t, audit) }), auditVerdict(audit))
		}),
	}))
	command.Flags().Var((*duration)(&wait), "wait", "how long to let the workers catch up")
	command.Flags().BoolVar(&repair, "repair", false, "first store again the orders that SQL has lost; the sale stands still meanwhile")
	return command
}

func describeAudit(t *table, a sqlorders.Audit) {
	t.row("", "TOTAL", "AVAILABLE", "HELD", "SOLD", "ORDERS")
	t.row("Redis", a.Redis.Total, a.Redis.Available, a.Redis.Held, a.Redis.Sold, a.Redis.Orders)
	t.row("SQL", a.Total, a.Total-a.Held-a.Sold, a.Held, a.Sold, a.Orders)
	t.row()
	for _, fault := range a.Faults[:min(len(a.Faults), faultsShown)] {
		t.row("fault: " + fault)
	}
	if more := len(a.Faults) - faultsShown; more > 0 {
		t.row(fmt.Sprintf("and %d more faults, which --json lists", more))
	}
	for _, note := range a.Notes {
		t.row("note: " + note)
	}
	if len(a.Faults) == 0 {
		t.row("The audit is clean: total = available + held + sold, and SQL agrees on every order.")
	}
}

func auditVerdict(a sqlorders.Audit) error {
	if len(a.Faults) > 0 {
		return errors.New("the audit failed")
	}
	return nil
}

func newSaleRebuildCommand() *cobra.Command {
	var incarnation string
	command := withDatabase(withJSON(&cobra.Command{
		Use:   "rebuild ID",
		Short: "Bring a deleted sale back from SQL",
		Long: `Bring a deleted sale back from SQL, paused.

A sale that Redis has lost comes back by itself. For that, this only waits until it has.`,
		Args: cobra.ExactArgs(1),
		RunE: withOrders(func(command *cobra.Command, shop *sale.Shop, orders *sqlorders.Store, args []string) error {
			rebuilt, err := orders.Rebuild(command.Context(), shop, args[0], incarnation)
			if err != nil {
				return err
			}
			return show(command, struct {
				salehttp.Status
				Caveats []string `json:"caveats"`
			}{salehttp.StatusOf(rebuilt.Status), rebuilt.Caveats}, func(t *table) {
				describeSale(t, rebuilt.Status)
				t.row()
				for _, caveat := range rebuilt.Caveats {
					t.row(caveat)
				}
				if rebuilt.Phase == sale.Paused {
					t.row(`"holdfast sale resume" opens it again.`)
				}
			})
		}),
	}))
	command.Flags().StringVar(&incarnation, "incarnation", "", "which of the sales that have had this id (default the last)")
	return command
}
