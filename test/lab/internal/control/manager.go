// Package control has what the stand-ins' controllers share: typed caches,
// work queues and timers.
package control

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"k8s.io/client-go/tools/cache"
)

// A Manager runs caches and loops together. Its zero value has none.
type Manager struct {
	informers []cache.SharedIndexInformer
	loops     []*Loop
	errs      []error

	cancel  context.CancelFunc
	running sync.WaitGroup
}

// Start fills the caches and starts the loops. The context bounds only the
// start, and supplies the logger.
func (m *Manager) Start(ctx context.Context) error {
	if err := errors.Join(m.errs...); err != nil {
		return err
	}
	lifetime, cancel := context.WithCancel(context.WithoutCancel(ctx))
	m.cancel = cancel
	for _, informer := range m.informers {
		m.running.Go(func() { informer.RunWithContext(lifetime) })
	}
	for _, informer := range m.informers {
		select {
		case <-informer.HasSyncedChecker().Done():
		case <-ctx.Done():
			m.Stop()
			return fmt.Errorf("filling the stand-ins' caches: %w", ctx.Err())
		}
	}
	for _, loop := range m.loops {
		for range loop.workers {
			m.running.Go(func() { loop.work(lifetime) })
		}
	}
	return nil
}

// Stop ends everything and waits for it.
func (m *Manager) Stop() {
	if m.cancel != nil {
		m.cancel()
	}
	for _, loop := range m.loops {
		loop.queue.ShutDown()
	}
	m.running.Wait()
}
