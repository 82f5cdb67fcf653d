package control

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

// A Key names an object.
type Key = cache.ObjectName

// KeyOf returns an object's key.
func KeyOf(object metav1.Object) Key { return cache.MetaObjectToName(object) }

// A Loop calls a function for each key that is added, and again if that fails.
type Loop struct {
	name    string
	workers int
	sync    func(context.Context, Key) error
	queue   workqueue.TypedRateLimitingInterface[Key]
}

// NewLoop adds a loop to the manager. No two workers ever have the same key.
func (m *Manager) NewLoop(name string, workers int, sync func(context.Context, Key) error) *Loop {
	// The low maximum makes for a quick recovery when the API server returns.
	limiter := workqueue.NewTypedItemExponentialFailureRateLimiter[Key](5*time.Millisecond, 500*time.Millisecond)
	loop := &Loop{name: name, workers: workers, sync: sync, queue: workqueue.NewTypedRateLimitingQueue(limiter)}
	m.loops = append(m.loops, loop)
	return loop
}

// Add queues a key.
func (l *Loop) Add(key Key) { l.queue.Add(key) }

// AddAfter queues a key after a delay.
func (l *Loop) AddAfter(key Key, delay time.Duration) { l.queue.AddAfter(key, delay) }

func (l *Loop) work(ctx context.Context) {
	for {
		key, shutDown := l.queue.Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		if err := l.sync(ctx, key); err == nil {
			l.queue.Forget(key)
		} else {
			if !apierrors.IsConflict(err) && ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "Sync failed", "loop", l.name, "key", key)
			}
			l.queue.AddRateLimited(key)
		}
		l.queue.Done(key)
	}
}

// IgnoreNotFound returns nil for a NotFound error.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// IgnoreAlreadyExists returns nil for an AlreadyExists error.
func IgnoreAlreadyExists(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// Exactly returns options that delete this object, and no successor of the same name.
func Exactly(object metav1.Object) metav1.DeleteOptions {
	return *metav1.NewPreconditionDeleteOptions(string(object.GetUID()))
}
