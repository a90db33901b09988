package holdfast

import "sync"

// poolSize is enough concurrent calls to fill a store's batches.
const poolSize = 512

// pool runs tasks on a bounded number of goroutines, which end when idle.
type pool struct {
	goroutines sync.WaitGroup

	mu      sync.Mutex
	waiting []func()
	busy    int
	closed  bool
}

// add never blocks. After close it drops the task.
func (p *pool) add(task func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed:
	case p.busy == poolSize:
		p.waiting = append(p.waiting, task)
	default:
		p.busy++
		p.goroutines.Go(func() {
			for next := task; next != nil; next = p.next() {
				next()
			}
		})
	}
}

func (p *pool) next() func() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.waiting) == 0 {
		p.waiting = nil
		p.busy--
		return nil
	}
	task := p.waiting[0]
	p.waiting[0], p.waiting = nil, p.waiting[1:]
	return task
}

func (p *pool) close() {
	p.mu.Lock()
	p.closed, p.waiting = true, nil
	p.mu.Unlock()
	p.goroutines.Wait()
}
