package trust

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const now = 1_800_000_000_000

func TestMarkerIsReadAsItWasWritten(t *testing.T) {
	for _, m := range []Marker{
		{Token: "t", RunID: "a", ReplID: "1", Eviction: EvictsAnything, Began: now, Replicas: 2, Forgotten: 1, MissingSince: now, Watched: true, ConfigEpoch: 3, Resyncs: 4},
		{Token: "t", RunID: "a b", Eviction: EvictsNothing},
	} {
		require.Equal(t, m, ParseMarker(m.String()))
		require.Equal(t, m, ParseMarker(m.String()+" a later field"))
	}
	for _, text := range []string{"", "t", `t "a" "1" none soon 0 0 0 false 0 0`} {
		require.Zero(t, ParseMarker(text), text)
	}
}

func TestOnlyAServerThatLostNothingSkipsTheGrace(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Observation, *Marker)
		skips  bool
	}{
		"up for an hour":                  {func(*Observation, *Marker) {}, true},
		"up for 5 s":                      {func(s *Observation, _ *Marker) { s.Server.Uptime = 5 * time.Second }, true},
		"up for 4 s, or for 3.1":          {func(s *Observation, _ *Marker) { s.Server.Uptime = 4 * time.Second }, false},
		"promoted":                        {func(s *Observation, _ *Marker) { s.Server.WasReplica = true }, false},
		"perhaps promoted":                {func(s *Observation, _ *Marker) { s.Server.ReplID = "" }, false},
		"with a replica":                  {func(s *Observation, _ *Marker) { s.Server.Connected = 1 }, false},
		"with a dead replica":             {func(s *Observation, _ *Marker) { s.Listed = 1 }, false},
		"flushed":                         {func(_ *Observation, m *Marker) { *m = Marker{Token: "t", RunID: "a"} }, false},
		"flushed before this client came": {func(s *Observation, _ *Marker) { s.Server.Flushed = true }, false},
		"with another one's marker":       {func(_ *Observation, m *Marker) { *m = Marker{Token: "t", RunID: "b"} }, false},
		"evicting other keys":             {func(s *Observation, _ *Marker) { s.Server.Eviction, s.Server.Evicted = EvictsExpiring, 1 }, true},
		"evicting markers too":            {func(s *Observation, _ *Marker) { s.Server.Eviction, s.Server.Evicted = EvictsAnything, 1 }, false},
	} {
		s, earlier := Observation{Server: Info{RunID: "a", ReplID: "1", Uptime: time.Hour}, Now: now}, Marker{}
		c.change(&s, &earlier)
		require.Equal(t, c.skips, usual.GraceLeft(usual.Begin(s, earlier, 0), now) <= 0, name)
	}
}

func TestAClientWithoutAGraceStillBeginsOneForTheOthers(t *testing.T) {
	m := Rules{}.Begin(Observation{Server: Info{RunID: "a", ReplID: "1", Uptime: 2 * time.Second}, Now: now}, Marker{}, 0)
	require.Equal(t, DefaultGrace, usual.GraceLeft(m, now))
}

func TestGraceLeft(t *testing.T) {
	m := Marker{Began: now}
	require.Equal(t, 2*time.Second, usual.GraceLeft(m, now+1000))
	require.Negative(t, usual.GraceLeft(m, now+time.Hour.Milliseconds()))
	require.Equal(t, DefaultGrace, usual.GraceLeft(m, now-time.Hour.Milliseconds()), "the clock was set back")
}

func TestANewEpochExpectsTheOldReplicas(t *testing.T) {
	alone := Observation{Server: Info{RunID: "b"}, Now: now}
	m := usual.Begin(alone, Marker{Token: "t", RunID: "a", Replicas: 2, Watched: true}, 0).Update(alone)
	require.Equal(t, 2, m.Expected(alone))
	require.True(t, m.Watched)
}

// step is a look at a server, some time after the one before.
type step struct {
	after             time.Duration
	connected, listed int
	confirmed         bool
	expected          int
}

func TestForgettingAReplica(t *testing.T) {
	const almost = ForgetAfter - time.Second
	for name, steps := range map[string][]step{
		"after minutes, with a confirmation": {{0, 2, 0, true, 2}, {0, 1, 0, true, 2}, {almost, 1, 0, true, 2}, {time.Second, 1, 0, true, 1}},
		"never without one":                  {{0, 1, 0, false, 1}, {0, 0, 0, false, 1}, {time.Hour, 0, 0, false, 1}, {0, 0, 0, true, 0}},
		"not if it was back in between":      {{0, 1, 0, true, 1}, {0, 0, 0, true, 1}, {almost, 1, 0, true, 1}, {0, 0, 0, true, 1}, {almost, 0, 0, true, 1}},
		"one of two that are listed":         {{0, 1, 2, true, 2}, {ForgetAfter, 1, 2, true, 1}, {0, 1, 2, true, 1}},
		"never the last that is listed":      {{0, 0, 1, true, 1}, {ForgetAfter, 0, 1, true, 1}, {time.Hour, 0, 1, true, 1}},
		"until it returns":                   {{0, 1, 2, true, 2}, {ForgetAfter, 1, 2, true, 1}, {0, 2, 2, true, 2}, {0, 1, 2, true, 2}},
	} {
		m, s := Marker{Began: now}, Observation{Now: now}
		for i, step := range steps {
			s = Observation{Server: Info{Connected: step.connected}, Now: s.Now + step.after.Milliseconds(), Listed: step.listed, Confirmed: step.confirmed}
			m = m.Update(s)
			require.Equal(t, step.expected, m.Expected(s), "%s, step %d", name, i)
		}
	}
}

func TestSentinelsAreForgottenOnlyWhileAllIsWell(t *testing.T) {
	m, later := Marker{Began: now, Replicas: 1, Watched: true}, now+time.Hour.Milliseconds()
	well := Info{Connected: 1, Responsive: 1}
	require.False(t, m.Update(Observation{Server: well, Now: later}).Watched)
	require.True(t, m.Update(Observation{Server: well, Now: later, Watched: true}).Watched)
	require.True(t, m.Update(Observation{Server: well, Now: now + 1000}).Watched, "they have yet to connect")
	require.True(t, m.Update(Observation{Server: Info{Connected: 1}, Now: later}).Watched, "a replica hangs")
	require.True(t, m.Update(Observation{Now: later}).Watched, "a replica is missing")
}
