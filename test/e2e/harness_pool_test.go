package e2e

import (
	"context"
	"errors"
	"sync"

	"github.com/vmdrain/kubectl-vmdrain/test/lab"
)

// A pool lends labs to tests, and starts one only when none is idle.
type pool struct {
	// loans has an element for each lab that is lent out.
	loans chan struct{}

	mu sync.Mutex
	// idle labs all have KubeVirt. The few tests without it get a lab of their own, since a reset cannot
	// remove it, and replacing an idle lab would cost a second boot.
	idle []*lab.Lab
}

func newPool(size int) *pool { return &pool{loans: make(chan struct{}, size)} }

// borrow waits until fewer labs are lent out than the pool's size, and returns an empty one.
func (p *pool) borrow(ctx context.Context, options lab.Options) (*lab.Lab, error) {
	p.loans <- struct{}{}
	l, err := p.resetOrStart(ctx, options)
	if err != nil {
		<-p.loans
	}
	return l, err
}

func (p *pool) resetOrStart(ctx context.Context, options lab.Options) (*lab.Lab, error) {
	if options.NoKubeVirt {
		return lab.Start(ctx, options)
	}
	l := p.takeIdle()
	if l == nil {
		return lab.Start(ctx, options)
	}
	if err := l.Reset(ctx, options); err != nil {
		return nil, errors.Join(err, l.Stop())
	}
	return l, nil
}

// takeIdle returns nil if no lab is idle.
func (p *pool) takeIdle() *lab.Lab {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	l := p.idle[0]
	p.idle = p.idle[1:]
	return l
}

// giveBack keeps a lab for the next test, or stops it if it has no KubeVirt.
func (p *pool) giveBack(l *lab.Lab) error {
	defer func() { <-p.loans }()
	if !l.HasKubeVirt() {
		return l.Stop()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, l)
	return nil
}

func (p *pool) stop() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var errs []error
	for _, l := range p.idle {
		errs = append(errs, l.Stop())
	}
	p.idle = nil
	return errors.Join(errs...)
}
