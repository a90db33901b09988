package redlock

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// A node's state is a letter: Y and y grant (mature and young), b is busy, g is
// gone, f has failed and ? is awaited.
func tallyOf(states string) tally {
	t := tally{nodes: len(states)}
	outcomes := map[rune]outcome{'Y': done, 'y': done, 'b': busy, 'g': gone}
	for node, state := range states {
		if state == '?' {
			t.awaited |= 1 << node
		} else if state != 'f' {
			t.count(1<<node, state == 'Y', &vote{outcome: outcomes[state]})
		}
	}
	return t
}

// completions returns each way to replace the ? in states by letters.
func completions(states, letters string) []string {
	if states == "" {
		return []string{""}
	}
	choices := states[:1]
	if choices == "?" {
		choices = letters
	}
	var all []string
	for _, rest := range completions(states[1:], letters) {
		for _, choice := range choices {
			all = append(all, string(choice)+rest)
		}
	}
	return all
}

// A vote is decided exactly when all its possible endings agree.
func TestEarlyDecisionsAgreeWithEveryEnding(t *testing.T) {
	for _, c := range []struct {
		letters string
		decided func(tally) bool
		verdict func(tally) [2]bool
	}{
		{"Yybf", tally.acquireDecided, func(t tally) [2]bool { return [2]bool{t.won(), !t.won() && t.refused()} }},
		{"ygf", tally.holdDecided, func(t tally) [2]bool { return [2]bool{t.isMajority(t.yes), t.lost()} }},
	} {
		for nodes := 1; nodes <= 5; nodes++ {
			for _, states := range completions("?????"[:nodes], c.letters+"?") {
				now, agree := tallyOf(states), true
				for _, ending := range completions(states, c.letters) {
					agree = agree && c.verdict(tallyOf(ending)) == c.verdict(now)
				}
				require.Equal(t, agree, c.decided(now), states)
			}
		}
	}
}

func TestVerdicts(t *testing.T) {
	for states, want := range map[string]string{
		"YYYff": "won", "yyyyy": "won", "YYYb": "won",
		"YYbb": "busy", "YYyyb": "busy", "Ybbff": "busy",
		"YYyyf": "unavailable", "bbfff": "unavailable", "YYfff": "unavailable",
	} {
		got := "unavailable"
		if votes := tallyOf(states); votes.won() {
			got = "won"
		} else if votes.refused() {
			got = "busy"
		}
		require.Equal(t, want, got, states)
	}
}
