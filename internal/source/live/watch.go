package live

import (
	"context"
	"fmt"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"k8s.io/klog/v2"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
)

const relistDelay = time.Second

// Watch keeps the cache current until stop is called. It outlives ctx, because
// the clean-up after a cancellation needs it. It fails if a watch is forbidden.
func (c *Cluster) Watch(ctx context.Context) (stop func(), err error) {
	watching, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var group sync.WaitGroup
	stop = func() {
		cancel()
		group.Wait()
	}
	err = c.forEach(func(m *mirror) error {
		if !m.watched() || !m.served {
			return nil
		}
		opened := make(chan error, 1)
		m.followed = true
		group.Go(func() { c.follow(watching, m, opened) })
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case err := <-opened:
			if err != nil && !kube.Transient(err) {
				return fmt.Errorf("watching %s: %w", m.Resource.GroupResource(), err)
			}
			return nil
		}
	})
	if err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

// follow watches one kind for ever. The retry watcher mends dropped connections;
// when it gives up, as it does once its version is too old, the kind is listed again.
func (c *Cluster) follow(ctx context.Context, m *mirror, opened chan<- error) {
	open := func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
		w, err := m.watch(ctx, options)
		select {
		case opened <- err:
		default:
		}
		return w, err
	}
	first := true
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		var err error
		if !first {
			err = c.relist(ctx, m)
		}
		first = false
		if err == nil {
			err = c.consume(ctx, m, open)
		}
		if err != nil {
			klog.FromContext(ctx).V(2).Info("Watch failed", "kind", m.Kind, "err", err)
			select {
			case opened <- err:
			default:
			}
		}
	}, relistDelay)
}

func (c *Cluster) consume(ctx context.Context, m *mirror, open cache.WatchFuncWithContext) error {
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, m.version, &cache.ListWatch{WatchFuncWithContext: open})
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		o, ok := event.Object.(cluster.Object)
		if !ok || event.Type == watch.Error {
			break
		}
		cluster.Trim(o)
		sighting := cluster.Watched
		if event.Type == watch.Deleted {
			sighting = cluster.Deleted
		}
		c.update(func() {
			m.apply(o, event.Type == watch.Deleted)
			c.endings.Observe(o, sighting, c.Now())
		})
	}
	return nil
}
