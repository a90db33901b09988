package interrupt

import (
	"context"
	"time"
)

// Patience is how long after it began a call with a [Patient] context may block
// without looking at that context.
const Patience = time.Second

type patient struct{ context.Context }

// Patient marks a context that no user can cancel. A call may then do its I/O on
// the caller's goroutine, under a timeout, which spares it two goroutine switches.
// Contexts derived from it are not marked.
func Patient(ctx context.Context) context.Context { return patient{ctx} }

// IsPatient reports whether ctx was returned by [Patient].
func IsPatient(ctx context.Context) bool {
	_, marked := ctx.(patient)
	return marked
}
