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
	err = c.forEachKind(func(kind *kindCache) error {
		if !kind.needsWatch() || !kind.listed {
			return nil
		}
		opened := make(chan error, 1)
		kind.watching = true
		group.Go(func() { c.follow(watching, kind, opened) })
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case err := <-opened:
			if err != nil && !kube.Transient(err) {
				return fmt.Errorf("watching %s: %w", kind.Resource.GroupResource(), err)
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

// follow watches one kind until ctx ends. The retry watcher mends dropped connections. When it gives up,
// as it does once its version is too old, the kind is listed again. The outcome of the first try to
// open the watch is sent on opened.
func (c *Cluster) follow(ctx context.Context, kind *kindCache, opened chan<- error) {
	report := func(err error) {
		select {
		case opened <- err:
		default: // Nobody waits for a later outcome.
		}
	}
	open := func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
		w, err := kind.watch(ctx, options)
		report(err)
		return w, err
	}
	needsList := false
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		var err error
		if needsList {
			err = c.relist(ctx, kind)
		}
		needsList = true
		if err == nil {
			err = c.applyEvents(ctx, kind, open)
		}
		if err != nil {
			klog.FromContext(ctx).V(2).Info("Watch failed", "kind", kind.Kind, "err", err)
			report(err)
		}
	}, relistDelay)
}

// applyEvents opens a watch at the cache's version, and applies its events until it ends.
func (c *Cluster) applyEvents(ctx context.Context, kind *kindCache, open cache.WatchFuncWithContext) error {
	source := &cache.ListWatch{WatchFuncWithContext: open}
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, kind.version, source)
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
		deleted := event.Type == watch.Deleted
		origin := cluster.FromWatch
		if deleted {
			origin = cluster.FromDeleteEvent
		}
		c.update(func() {
			c.notifyOfEvent(kind, o, deleted)
			kind.apply(o, deleted)
			c.ends.Observe(o, origin, c.Now())
		})
	}
	return nil
}
