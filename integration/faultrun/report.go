package faultrun

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// Report is the outcome of a run.
type Report struct {
	Topology string
	Unsafe   bool
	// Durable says that the run also required leases to survive.
	Durable bool
	Seed    uint64
	// Writes counts those that were accepted, and Refused those that the guard
	// turned away as stale.
	Grants, Writes, Refused int
	// Gaps has, for each strike of each fault, the longest time for which one of
	// the busy names was granted to nobody.
	Gaps map[string][]time.Duration
	// Lost has, for each fault, how many leases ended while their holders worked.
	Lost       map[string]int
	Violations []Violation
}

// Passed reports whether a safe topology held, or an unsafe one was caught.
func (r Report) Passed() bool { return r.Writes > 0 && r.Unsafe == (len(r.Violations) > 0) }

func (r *run) report() Report {
	r.check(r.history.failure())
	named := r.holds()
	report := Report{
		Topology: r.name, Unsafe: r.topology.unsafe, Durable: r.topology.durable, Seed: r.Seed,
		Gaps: map[string][]time.Duration{}, Lost: map[string]int{}, Violations: append(check(named), r.history.lost...),
	}
	outcomes := map[outcome]int{}
	for _, holds := range named {
		report.Grants += len(holds)
		for _, h := range holds {
			outcomes[h.Outcome]++
			if h.Lost {
				report.Lost[r.during(h.Until)]++
			}
		}
	}
	report.Writes, report.Refused = outcomes[accepted], outcomes[refused]
	for _, s := range r.strikes {
		report.Gaps[s.name] = append(report.Gaps[s.name], longestGap(named, s.from, s.to))
	}
	for i := range report.Violations {
		v := &report.Violations[i]
		v.During = r.during(v.At)
		v.At -= r.started
	}
	return report
}

// during returns the fault that had struck last at a moment.
func (r *run) during(at time.Duration) string {
	for _, s := range slices.Backward(r.strikes) {
		if s.from <= at {
			return s.name
		}
	}
	return "the start"
}

func (r Report) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s, seed %d: %s\n", r.Topology, r.Seed, r.verdict())
	fmt.Fprintf(&text, "  %d grants, %d writes accepted, %d refused as stale\n", r.Grants, r.Writes, r.Refused)
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "  fault\tstrikes\tmedian gap\tlongest gap\tleases lost")
	row := func(name string, gaps []time.Duration, lost int) {
		gaps = slices.Sorted(slices.Values(gaps))
		fmt.Fprintf(table, "  %s\t%d\t%.1f s\t%.1f s\t%d\n", name, len(gaps), gaps[len(gaps)/2].Seconds(), slices.Max(gaps).Seconds(), lost)
	}
	var allGaps []time.Duration
	allLost := 0
	for _, name := range slices.Sorted(maps.Keys(r.Gaps)) {
		row(name, r.Gaps[name], r.Lost[name])
		allGaps, allLost = append(allGaps, r.Gaps[name]...), allLost+r.Lost[name]
	}
	if len(r.Gaps) > 1 {
		row("all", allGaps, allLost)
	}
	_ = table.Flush() // a Builder cannot fail
	for _, v := range r.Violations {
		fmt.Fprintln(&text, " ", v)
	}
	return text.String()
}

func (r Report) verdict() string {
	switch {
	case r.Writes == 0:
		return "FAILED: no write was accepted"
	case r.Unsafe && r.Passed():
		return "caught, as this unsafe setting should be"
	case r.Unsafe:
		return "FAILED: this unsafe setting was not caught"
	case r.Passed() && r.Durable:
		return "no double grant, falling fence, lost update or lost lease"
	case r.Passed():
		return "no double grant, falling fence or lost update"
	}
	return "FAILED"
}
