package faultproxy

import "time"

// delayLine times the latency of all the links of one proxy, with one timer.
type delayLine chan delayed

type delayed struct {
	due  time.Time
	over chan struct{}
}

// after returns a channel that is closed after latency, and not before those of earlier calls.
func (line delayLine) after(latency time.Duration) <-chan struct{} {
	over := make(chan struct{})
	if latency == 0 {
		close(over)
	} else {
		line <- delayed{time.Now().Add(latency), over}
	}
	return over
}

// run returns when the line is closed.
func (line delayLine) run(timer *preciseTimer) {
	defer timer.close()
	for next := range line {
		if left := time.Until(next.due); left > 0 {
			timer.sleep(left)
		}
		close(next.over)
	}
}
