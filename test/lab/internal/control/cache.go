package control

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// An Object is a pointer to an API type.
type Object interface {
	metav1.Object
	runtime.Object
}

// A Cache holds every object of one resource. Callers must copy an object
// before they change it.
type Cache[T Object] struct {
	manager  *Manager
	informer cache.SharedIndexInformer
	recent   cache.MutationCache
}

// plainLists turns off streaming lists, which an old etcd cannot serve.
type plainLists struct{}

func (plainLists) IsWatchListSemanticsUnSupported() bool { return true }

// NewCache adds a cache to the manager.
func NewCache[T Object](m *Manager, client cache.Getter, resource string, example T) *Cache[T] {
	source := cache.NewListWatchFromClient(client, resource, metav1.NamespaceAll, fields.Everything())
	informer := cache.NewSharedIndexInformer(cache.ToListWatcherWithWatchListSemantics(source, plainLists{}), example,
		0, cache.Indexers{})
	m.informers = append(m.informers, informer)
	return &Cache[T]{
		manager:  m,
		informer: informer,
		recent: cache.NewIntegerResourceVersionMutationCache(klog.Background(), informer.GetStore(),
			informer.GetIndexer(), time.Minute, false),
	}
}

// Get returns the object with a key, or nil.
func (c *Cache[T]) Get(key Key) T {
	// A store in memory returns no errors, and a miss fails the assertion.
	item, _, _ := c.recent.GetByKey(key.String())
	object, _ := item.(T)
	return object
}

// List returns every object.
func (c *Cache[T]) List() []T { return typed[T](c.informer.GetStore().List()) }

// Wrote takes the results of an update, so that Get never returns an older
// version, and passes on the error.
func (c *Cache[T]) Wrote(object T, err error) error {
	if err == nil {
		c.recent.Mutation(object)
	}
	return err
}

// Index returns a function that finds the objects for which value returns a
// given string. Call it before the manager starts.
func (c *Cache[T]) Index(name string, value func(T) string) func(string) []T {
	c.manager.errs = append(c.manager.errs, c.informer.AddIndexers(cache.Indexers{
		name: func(item any) ([]string, error) {
			if object, ok := item.(T); ok && value(object) != "" {
				return []string{value(object)}, nil
			}
			return nil, nil
		},
	}))
	return func(wanted string) []T {
		items, _ := c.recent.ByIndex(name, wanted) // It fails only for an unknown index.
		return typed[T](items)
	}
}

// OnChange calls handle with each object that is added, updated or deleted.
func (c *Cache[T]) OnChange(handle func(T)) {
	c.OnTransition(func(before, after T, deleted bool) {
		if deleted {
			handle(before)
		} else {
			handle(after)
		}
	})
}

// OnTransition calls handle for each change. Before is nil for a new object,
// and after for a deleted one.
func (c *Cache[T]) OnTransition(handle func(before, after T, deleted bool)) {
	var none T
	_, err := c.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(item any) { handle(none, unwrap[T](item), false) },
		DeleteFunc: func(item any) { handle(unwrap[T](item), none, true) },
		UpdateFunc: func(old, item any) {
			before := unwrap[T](old)
			after := unwrap[T](item)
			if before.GetUID() != after.GetUID() { // Replaced while the watch was down.
				handle(before, none, true)
				before = none
			}
			handle(before, after, false)
		},
	})
	c.manager.errs = append(c.manager.errs, err)
}

func unwrap[T Object](item any) T {
	if tombstone, ok := item.(cache.DeletedFinalStateUnknown); ok {
		item = tombstone.Obj
	}
	object, _ := item.(T)
	return object
}

func typed[T Object](items []any) []T {
	objects := make([]T, len(items))
	for i, item := range items {
		objects[i] = unwrap[T](item)
	}
	return objects
}
