package otelholdfast

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/holdfast-lock/holdfast"
)

// Locks returns an observer for [holdfast.Observe]. One can serve many clients.
func Locks(options ...Option) (holdfast.Observer, error) {
	s, err := newSettings(options)
	if err != nil {
		return nil, err
	}
	m := instruments{meter: s.meters.Meter(scope)}
	l := &lockObserver{
		tracer:          s.tracers.Tracer(scope),
		waits:           m.seconds("holdfast.lock.wait.duration", "Time from asking for a lock to the answer."),
		holds:           m.seconds("holdfast.lock.hold.duration", "Time from getting a lock to unlocking it."),
		losses:          m.counter("holdfast.lock.lost", "Locks found to be lost while held."),
		renewalFailures: m.counter("holdfast.lock.renewal.failures", "Renewals that failed and were to be retried."),
		batches:         m.batchSizes("holdfast.lock.batch.size", "Lock operations in one round trip."),
	}
	if m.err != nil {
		return nil, m.err
	}
	slices.SortFunc(s.prefixes, func(a, b string) int { return len(b) - len(a) })
	for _, prefix := range s.prefixes {
		l.groups = append(l.groups, newGroup(prefix, prefix))
	}
	l.groups = append(l.groups, newGroup("", "other"))
	// A counter that first appears at 1 would hide that rise from an alert.
	for _, g := range l.groups {
		l.losses.Add(context.Background(), 0, g.counted...)
		l.renewalFailures.Add(context.Background(), 0, g.counted...)
	}
	return l.observe, nil
}

type lockObserver struct {
	tracer                  trace.Tracer
	waits, holds            metric.Float64Histogram
	losses, renewalFailures metric.Int64Counter
	batches                 metric.Int64Histogram
	groups                  []group // longest prefix first; the last matches any name
}

// group has the attributes for the names that start with prefix.
type group struct {
	prefix    string
	counted   []metric.AddOption
	byOutcome map[outcome][]metric.RecordOption
}

func newGroup(prefix, label string) group {
	g := group{prefix, []metric.AddOption{metric.WithAttributes(groupKey.String(label))}, map[outcome][]metric.RecordOption{}}
	for _, o := range []outcome{succeeded, busy, unavailable, canceled, lost, failed} {
		g.byOutcome[o] = recordedWith(groupKey.String(label), outcomeKey.String(string(o)))
	}
	return g
}

func (l *lockObserver) groupOf(name string) group {
	return l.groups[slices.IndexFunc(l.groups, func(g group) bool { return strings.HasPrefix(name, g.prefix) })]
}

func (l *lockObserver) observe(ctx context.Context, event holdfast.Event) {
	switch event.Kind {
	case holdfast.EventAcquired, holdfast.EventRefused:
		l.timed(ctx, l.waits, "holdfast.wait", event)
	case holdfast.EventUnlocked:
		l.timed(ctx, l.holds, "holdfast.hold", event)
	case holdfast.EventLost:
		l.losses.Add(ctx, 1, l.groupOf(event.Name).counted...)
	case holdfast.EventRenewalFailed:
		l.renewalFailures.Add(ctx, 1, l.groupOf(event.Name).counted...)
	case holdfast.EventBatch:
		l.batches.Record(ctx, int64(event.Size))
	}
}

// timed records something that has just ended, as a duration and as a span.
func (l *lockObserver) timed(ctx context.Context, durations metric.Float64Histogram, spanName string, event holdfast.Event) {
	o := outcomeOf(event.Err)
	durations.Record(ctx, event.Duration.Seconds(), l.groupOf(event.Name).byOutcome[o]...)

	_, span := l.tracer.Start(ctx, spanName, trace.WithTimestamp(time.Now().Add(-event.Duration)))
	defer span.End()
	if !span.IsRecording() {
		return
	}
	// A name that was refused may be any bytes, and exporters need UTF-8.
	span.SetAttributes(attribute.String("holdfast.name", strings.ToValidUTF8(event.Name, "\uFFFD")), attribute.String("holdfast.outcome", string(o)))
	if event.Label != "" {
		span.SetAttributes(attribute.String("holdfast.label", event.Label))
	}
	if event.Fence != 0 {
		span.SetAttributes(attribute.Int64("holdfast.fence", event.Fence))
	}
	if o == unavailable || o == lost || o == failed {
		span.SetStatus(codes.Error, event.Err.Error())
	}
}

type outcome string

const (
	succeeded   outcome = "ok"
	busy        outcome = "busy"
	unavailable outcome = "unavailable"
	canceled    outcome = "canceled"
	lost        outcome = "lost"
	failed      outcome = "error"
)

// outcomeOf puts what was known about the lock before the end of the context, so
// that a deadline in an outage counts as the outage.
func outcomeOf(err error) outcome {
	switch {
	case err == nil:
		return succeeded
	case errors.Is(err, holdfast.ErrLost):
		return lost
	case errors.Is(err, holdfast.ErrUnavailable):
		return unavailable
	case errors.Is(err, holdfast.ErrBusy):
		return busy
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded), errors.Is(err, holdfast.ErrClosed):
		return canceled
	default:
		return failed
	}
}
