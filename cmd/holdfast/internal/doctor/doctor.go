// Package doctor tries what the locks need on a deployment, and says what is
// wrong and how to mend it. Each kind of store has a file.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/internal/interrupt"
	"github.com/holdfast-lock/holdfast/storeurl"
)

// Status is the outcome of one check.
type Status string

// The outcomes.
const (
	OK Status = "ok"
	// Warning means that locks work, but more slowly or with a risk worth knowing.
	Warning Status = "warning"
	// Failed means that locks do not work, or are not safe.
	Failed Status = "failed"
)

// Finding is what one check found.
type Finding struct {
	// Server is empty for a check of the whole deployment.
	Server string `json:"server,omitempty"`
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Mend   string `json:"mend,omitempty"`
	// Err is the error behind a failure, if there was one.
	Err error `json:"-"`
}

// Report is the findings in the order of their checks.
type Report struct {
	Findings []Finding `json:"findings"`
}

// Worst returns the gravest status among the findings.
func (r *Report) Worst() Status {
	for _, status := range []Status{Failed, Warning} {
		if slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Status == status }) {
			return status
		}
	}
	return OK
}

// oneLine makes one line of a detail that quotes an error. pgx has one for each attempt.
var oneLine = strings.NewReplacer("holdfast: ", "", "\n\t", " ", "\n", "; ")

func (r *Report) add(f Finding) {
	f.Detail = oneLine.Replace(f.Detail)
	r.Findings = append(r.Findings, f)
}

func (r *Report) ok(check, detail string) { r.add(Finding{Check: check, Status: OK, Detail: detail}) }

func (r *Report) warn(check, detail, mend string) {
	r.add(Finding{Check: check, Status: Warning, Detail: detail, Mend: mend})
}

// fail records a failure. err may be nil; otherwise it is added to detail.
func (r *Report) fail(check, detail string, err error, mend string) {
	if err != nil {
		detail = fmt.Sprintf("%s: %v", detail, err)
	}
	r.add(Finding{Check: check, Status: Failed, Detail: detail, Mend: mend, Err: err})
}

// merge adds the findings about one server.
func (r *Report) merge(server string, other *Report) {
	for _, finding := range other.Findings {
		finding.Server = server
		r.Findings = append(r.Findings, finding)
	}
}

// stepTimeout is how long one step may take before its server counts as silent.
const stepTimeout = 5 * time.Second

// step runs f for at most stepTimeout, even if f ignores its context.
func step[T any](ctx context.Context, f func(context.Context) (T, error)) (T, error) {
	limited, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	value, err := interrupt.Call(limited, func() (T, error) { return f(limited) })
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		err = fmt.Errorf("%w: no answer within %v", holdfast.ErrUnavailable, stepTimeout)
	}
	return value, err
}

// examiner checks one kind of store, and ends with [Report.tryLocks] if that
// has any chance. It gets a URL without surrounding space, and fails only if
// the URL is bad. Its trial locks must be gone when it returns.
type examiner func(ctx context.Context, rawURL string, r *Report) error

// examiners is by lower-case scheme.
var examiners = map[string]examiner{
	"postgres":        examineSQL,
	"postgresql":      examineSQL,
	"mysql":           examineSQL,
	"mariadb":         examineSQL,
	"sqlite":          examineSQL,
	"redis":           examineRedis,
	"rediss":          examineRedis,
	"redis+sentinel":  examineRedis,
	"rediss+sentinel": examineRedis,
	"redis+cluster":   examineRedis,
	"rediss+cluster":  examineRedis,
	"redlock":         examineRedlock,
	"zk":              examineZooKeeper,
	"etcd":            examineEtcd,
}

// Examine checks the store that rawURL names. Trouble with the deployment is in
// the report; an error means a bad URL or that ctx ended.
func Examine(ctx context.Context, rawURL string) (*Report, error) {
	rawURL = strings.TrimSpace(rawURL)
	scheme, _, _ := strings.Cut(rawURL, ":")
	examine, known := examiners[strings.ToLower(scheme)]
	if !known {
		_, err := storeurl.Open(ctx, rawURL) // its error lists the schemes
		return nil, err
	}
	var r Report
	if err := examine(ctx, rawURL, &r); err != nil {
		return nil, err
	}
	r.lookForDeadlocks(ctx, rawURL)
	return &r, ctx.Err()
}
