// Cron runs a job once a period, although every host's timer fires.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/memstore"
)

const period = time.Second

// once runs job unless another host is running it, or began to less than half a
// period ago. Without AtLeast, a host with a late clock would find a quick job's
// lock free again.
func once(ctx context.Context, locks *holdfast.Client, name string, job func(context.Context) error) error {
	err := locks.Do(ctx, name, job, holdfast.Wait(0), holdfast.AtLeast(period/2))
	if errors.Is(err, holdfast.ErrBusy) {
		return nil
	}
	return err
}

func main() {
	run(func(host string, tick int) { fmt.Printf("tick %d: host %s sends the report\n", tick, host) })
}

func run(report func(host string, tick int)) {
	store, start := memstore.New(), time.Now()
	var hosts sync.WaitGroup
	for host, lag := range map[string]time.Duration{"a": 0, "b": 0, "c": period / 5} {
		hosts.Go(func() {
			locks := holdfast.New(store.Connect())
			defer locks.Close()
			for tick := range 3 {
				time.Sleep(time.Until(start.Add(lag + time.Duration(tick)*period)))
				err := once(context.Background(), locks, "cron:report", func(context.Context) error {
					report(host, tick)
					return nil
				})
				if err != nil {
					log.Print(err)
				}
			}
		})
	}
	hosts.Wait()
}
