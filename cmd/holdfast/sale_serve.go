package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast-lock/holdfast/otelholdfast"
	"github.com/holdfast-lock/holdfast/otelholdfast/otelsale"
	"github.com/holdfast-lock/holdfast/sale"
	"github.com/holdfast-lock/holdfast/sale/salehttp"
	"github.com/holdfast-lock/holdfast/sale/sqlorders"
)

const (
	tokenVariable      = "HOLDFAST_TOKEN"
	buyTokenVariable   = "HOLDFAST_BUY_TOKEN"
	watchTokenVariable = "HOLDFAST_WATCH_TOKEN"
)

// lastOrdersWait is how long a stopping service lets its worker catch up. What
// it does not store stays in Redis for the next worker.
const lastOrdersWait = 5 * time.Second

type saleServer struct {
	address              string
	workers, maxInFlight decimal
	trustRedis           bool
	meters               *sdkmetric.MeterProvider
	config               salehttp.Config
}

func newSaleServeCommand() *cobra.Command {
	s := saleServer{workers: 1, maxInFlight: salehttp.DefaultMaxInFlight}
	command := withDatabase(&cobra.Command{
		Use:   "serve",
		Short: "Serve the sales over HTTP, and store their orders in SQL",
		Long: `Serve the sales over HTTP, and store their orders in SQL. Run as many as you like.

The API is for your own back end, which vouches for each buyer. It is described at
/openapi.json; / is a live page, and /metrics is for Prometheus. On TERM or INT
the service finishes its requests, lets its worker catch up, and exits with 0.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, args []string) error {
			observer, err := s.exportMetrics()
			if err != nil {
				return err
			}
			options := []sale.Option{sale.Observe(observer)}
			if s.trustRedis {
				options = append(options, sale.TrustRedis())
			}
			return withOrders(s.serve, options...)(command, args)
		},
	})
	flags := command.Flags()
	flags.StringVar(&s.address, "listen", "127.0.0.1:8080", "`address` to listen on; any but a loopback one needs a token")
	flags.String("token", "", "bearer token that allows every request (better: set "+tokenVariable+")")
	flags.String("buy-token", "", "a second token, only for buying and paying (better: set "+buyTokenVariable+")")
	flags.String("watch-token", "", "a third token, only for figures and metrics (better: set "+watchTokenVariable+")")
	flags.StringSliceVar(&s.config.Hosts, "host", nil, "`name` under which a proxy reaches a service that has no token")
	flags.BoolVar(&s.trustRedis, "trust-redis", false, "say yes before the order is in SQL; if Redis then loses it, its units are sold again")
	flags.Var(&s.workers, "workers", "0 leaves the worker to other processes; more than 1 add nothing")
	flags.Var(&s.maxInFlight, "max-in-flight", "requests in progress beyond which more get a 503")
	return command
}

// exportMetrics sets up /metrics, and returns the observer that feeds it.
func (s *saleServer) exportMetrics() (sale.Observer, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	s.config.Metrics = promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
	if err != nil {
		return nil, err
	}
	s.meters = sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))
	return otelholdfast.Sales(otelholdfast.MeterProvider(s.meters))
}

func (s *saleServer) serve(command *cobra.Command, shop *sale.Shop, orders *sqlorders.Store, _ []string) error {
	ctx, logger := command.Context(), newLogger(command, slog.LevelInfo)
	s.config.Orders, s.config.Logger = orders, logger
	s.config.Token = flagOrVariable(command, "token", tokenVariable)
	s.config.BuyToken = flagOrVariable(command, "buy-token", buyTokenVariable)
	s.config.WatchToken = flagOrVariable(command, "watch-token", watchTokenVariable)
	if s.maxInFlight < 1 || s.workers < 0 || s.workers > 256 {
		return usageErrorf("--max-in-flight must be at least 1, and --workers from 0 to 256")
	}
	s.config.MaxInFlight = int(s.maxInFlight)
	listener, err := salehttp.Listen(s.address, s.config)
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := s.checkServers(command, shop, orders); err != nil {
		return err
	}
	gauges, err := otelsale.Watch(shop, s.meters)
	if err != nil {
		return err
	}
	defer func() { _ = gauges.Unregister() }() // the SDK's never fails

	working, stopWorking := context.WithCancel(context.WithoutCancel(ctx))
	running, serving := errgroup.WithContext(ctx)
	running.Go(func() error { return orders.Work(working, shop, int(s.workers)) })
	running.Go(func() error {
		defer stopWorking()
		command.Printf("serving on http://%s\n", listener.Addr())
		err := salehttp.Serve(serving, listener, shop, s.config)
		waiting, cancel := context.WithTimeout(working, lastOrdersWait)
		defer cancel()
		if s.workers > 0 && sqlorders.AwaitStored(waiting, shop) != nil {
			logger.Warn("stopping; some orders may be left in Redis for the next worker")
		}
		return err
	})
	return running.Wait()
}

// checkServers fails for a fault that waiting cannot cure, such as a wrong
// password. A service that restarts in an outage must still come up.
func (s *saleServer) checkServers(command *cobra.Command, shop *sale.Shop, orders *sqlorders.Store) error {
	check := func(ask func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(command.Context(), 2*time.Second)
		defer cancel()
		err := ask(ctx)
		if sale.Reason(err) == "unavailable" {
			s.config.Logger.Warn("starting, although a server does not answer", "error", err)
			return nil
		}
		return err
	}
	listSales := func(ctx context.Context) error { _, err := shop.Sales(ctx); return err }
	return errors.Join(check(listSales), check(orders.Prepare))
}
