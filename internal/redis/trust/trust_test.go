package trust

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var usual = Rules{Grace: DefaultGrace}

func TestDecide(t *testing.T) {
	const confirmed = 2 * time.Second
	none, one := 0, 1
	for name, c := range map[string]struct {
		rules    Rules
		evidence Evidence
		want     Decision
	}{
		"no replicas":                     {usual, Evidence{}, Decision{Trust: Full}},
		"in the grace":                    {usual, Evidence{GraceLeft: time.Second}, Decision{time.Second, Full}},
		"after the grace":                 {usual, Evidence{GraceLeft: -time.Second}, Decision{Trust: Full}},
		"every replica":                   {usual, Evidence{Expected: 2, Acknowledged: 2}, Decision{Trust: Full}},
		"one missing":                     {usual, Evidence{Expected: 2, Acknowledged: 1, ShortTrustLeft: confirmed}, Decision{Trust: Short}},
		"all missing":                     {usual, Evidence{Expected: 1, ShortTrustLeft: confirmed}, Decision{Trust: Short}},
		"one missing, unconfirmed":        {usual, Evidence{Expected: 2, Acknowledged: 1}, Decision{Trust: None}},
		"a confirmation about to run out": {usual, Evidence{Expected: 1, ShortTrustLeft: time.Second}, Decision{Trust: None}},
		"Replicas(0)":                     {Rules{Replicas: &none}, Evidence{Expected: 2}, Decision{Trust: Full}},
		"Replicas(1), met":                {Rules{Replicas: &one}, Evidence{Expected: 2, Acknowledged: 1}, Decision{Trust: Full}},
		"Replicas(1), only confirmed":     {Rules{Replicas: &one}, Evidence{Expected: 2, ShortTrustLeft: confirmed}, Decision{Trust: None}},
	} {
		require.Equal(t, c.want, c.rules.Decide(c.evidence), name)
	}
}

func TestTrustEndsBeforeTheGraceDoes(t *testing.T) {
	now := time.Now()
	require.Equal(t, now.Add(2500*time.Millisecond), usual.ShortTrustEnds(now))
	require.Equal(t, now.Add(1500*time.Millisecond), usual.CutOff(now, now.Add(2*time.Second)))
	require.False(t, usual.CutOff(now, now.Add(time.Millisecond)).After(now))
	require.Equal(t, now.Add(time.Second), usual.CutOff(now, now.Add(-time.Minute)), "too late to prevent anything, so it asks first")
}
