package otelholdfast_test

import (
	"context"
	"fmt"
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/memstore"
	"github.com/holdfast-lock/holdfast/otelholdfast"
)

func ExampleLocks() {
	spans := tracetest.NewSpanRecorder() // stands in for an exporter
	observer, err := otelholdfast.Locks(
		otelholdfast.Groups("order:", "job:"),
		otelholdfast.TracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))),
	)
	if err != nil {
		log.Fatal(err)
	}
	locks := holdfast.New(memstore.New(), holdfast.Observe(observer))
	defer locks.Close()

	fmt.Println(locks.Do(context.Background(), "order:42", func(context.Context) error { return nil }))
	for _, span := range spans.Ended() {
		fmt.Println(span.Name(), span.Attributes()[0].Value.AsString())
	}
	// Output:
	// <nil>
	// holdfast.wait order:42
	// holdfast.hold order:42
}
