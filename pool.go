package holdfast

import (
	"sync"
	"time"

	"github.com/holdfast-lock/holdfast/internal/interrupt"
)

const (
	// poolSize is enough concurrent calls to fill a store's batches.
	poolSize = 512
	// poolStall is how long tasks may wait behind calls that hang before another
	// poolSize goroutines start: one hung server must not starve the locks on others.
	poolStall = 100 * time.Millisecond
)

// pool runs tasks on as few goroutines as keep them moving. They end when idle.
type pool struct {
	mu      sync.Mutex
	waiting []func()
	busy    int
	taken   int         // from waiting, since the stall timer was set
	stall   *time.Timer // runs while tasks wait
	closed  bool
	running sync.WaitGroup
}

// add never blocks. After close it drops the task.
func (p *pool) add(task func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed:
	case p.busy < poolSize:
		p.start(task)
	default:
		p.waiting = append(p.waiting, task)
		p.watch()
	}
}

func (p *pool) start(task func()) {
	p.busy++
	p.running.Go(func() {
		for next := task; next != nil; next = p.next() {
			next()
		}
	})
}

func (p *pool) watch() {
	if p.stall == nil && len(p.waiting) > 0 {
		p.taken, p.stall = 0, time.AfterFunc(poolStall, p.growIfStalled)
	}
}

func (p *pool) growIfStalled() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.taken < poolSize && len(p.waiting) > 0 {
		p.start(p.take())
	}
	p.stall = nil
	p.watch()
}

func (p *pool) take() func() {
	task := p.waiting[0]
	p.waiting[0], p.waiting = nil, p.waiting[1:]
	p.taken++
	return task
}

func (p *pool) next() func() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.waiting) > 0 {
		return p.take()
	}
	p.waiting = nil
	p.busy--
	return nil
}

// close drops the waiting tasks and waits for the running ones, but briefly: one
// may be an observer that has called Close.
func (p *pool) close() {
	p.mu.Lock()
	p.closed, p.waiting = true, nil
	p.mu.Unlock()
	interrupt.WaitBriefly(p.running.Wait)
}
