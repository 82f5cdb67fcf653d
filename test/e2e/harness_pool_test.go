package e2e

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/vmdrain/kubectl-vmdrain/test/lab"
)

// A pool lends labs to tests, and starts one only when none of the right kind is idle.
type pool struct {
	// loans has an element for each lab that is lent out.
	loans chan struct{}

	mu   sync.Mutex
	idle []*lab.Lab
}

func newPool(size int) *pool { return &pool{loans: make(chan struct{}, size)} }

func (p *pool) borrow(ctx context.Context, options lab.Options) (*lab.Lab, error) {
	p.loans <- struct{}{}
	l, err := p.prepare(ctx, options)
	if err != nil {
		<-p.loans
	}
	return l, err
}

func (p *pool) prepare(ctx context.Context, options lab.Options) (*lab.Lab, error) {
	l := p.take(options)
	if l == nil {
		return lab.Start(ctx, options)
	}
	if l.HasKubeVirt() == options.NoKubeVirt {
		if err := l.Stop(); err != nil {
			return nil, err
		}
		return lab.Start(ctx, options)
	}
	if err := l.Reset(ctx, options); err != nil {
		return nil, errors.Join(err, l.Stop())
	}
	return l, nil
}

// take returns an idle lab of the right kind or, if the pool is full, one to replace.
func (p *pool) take(options lab.Options) *lab.Lab {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.idle, func(l *lab.Lab) bool { return l.HasKubeVirt() != options.NoKubeVirt })
	if i < 0 && len(p.idle)+len(p.loans) <= cap(p.loans) {
		return nil
	}
	i = max(i, 0)
	l := p.idle[i]
	p.idle = slices.Delete(p.idle, i, i+1)
	return l
}

func (p *pool) giveBack(l *lab.Lab) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, l)
	<-p.loans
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
