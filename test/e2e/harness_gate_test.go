package e2e

import (
	"context"
	"sync"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/proxy"
)

// A writeGate stops a run's writes to one resource, so that a test can act at an exact moment.
type writeGate struct {
	c        *cluster
	arrivals chan proxy.Request
	passes   chan struct{}
	// open lets this and every later request through.
	open func()
}

// stopAt returns a writeGate, and a view of the cluster whose runs go through it.
func (c *cluster) stopAt(resource string) (*cluster, *writeGate) {
	view, faults := c.proxied()
	s := &writeGate{c: c, arrivals: make(chan proxy.Request, 100), passes: make(chan struct{})}
	s.open = sync.OnceFunc(func() { close(s.passes) })
	faults.SetHook(func(ctx context.Context, request proxy.Request) proxy.Action {
		if request.IsWrite() && request.Resource == resource {
			s.arrivals <- request
			select {
			case <-s.passes:
			case <-ctx.Done():
			}
		}
		return proxy.Pass()
	})
	return view, s
}

// await returns the next request, which stays stopped.
func (s *writeGate) await() proxy.Request {
	s.c.t.Helper()
	s.c.eventually("a request arrives", func() bool { return len(s.arrivals) > 0 })
	return <-s.arrivals
}

// pass lets one stopped request through.
func (s *writeGate) pass() { s.passes <- struct{}{} }
