// Package live takes Snapshots of a running cluster, and keeps them current.
package live

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
)

// Cluster is a client with a cache of the objects that a plan needs. Unlike an informer it
// shows the caller's own writes at once, so that nothing is done twice while a watch lags.
type Cluster struct {
	*kube.Client
	// OnWarning is called if Events may not be listed. If it is set, that has to be before Watch.
	OnWarning func(string)

	caches    []*kindCache
	chunkSize int64
	changed   chan struct{}

	mu       sync.Mutex // guards the stores, and all below
	warnings []string
	lookups  lookups
	onChange func(cluster.Change)
	// ends is fed only by the watches and their lists, since a fresh read may skip the versions in between.
	ends         cluster.EndHistory
	endsPrunedAt time.Time
}

// kindCache has the objects of one kind, and the source from which they come.
type kindCache struct {
	source
	store
	// listed is false for a kind that was not needed, and for KubeVirt's in a cluster without it.
	listed bool
	// watching is set once a watch keeps it current.
	watching bool
}

// Read lists the cluster once. A chunkSize below zero turns paging off.
func Read(ctx context.Context, client *kube.Client, chunkSize int64) (*Cluster, error) {
	if err := client.Ping(ctx); err != nil {
		return nil, err
	}
	c := newCluster(client, chunkSize)
	err := c.forEachKind(func(kind *kindCache) error {
		if !kind.alwaysNeeded() {
			return nil
		}
		return c.relist(ctx, kind)
	})
	if err != nil {
		return nil, err
	}
	return c, c.readIfNeeded(ctx)
}

// newCluster returns a Cluster with an empty cache for each kind, and one more for the Leases that lock nodes.
func newCluster(client *kube.Client, chunkSize int64) *Cluster {
	c := &Cluster{Client: client, chunkSize: max(chunkSize, 0), changed: make(chan struct{}, 1), lookups: newLookups()}
	for _, t := range slices.Concat(cluster.Types(), cluster.OptionalTypes(), []cluster.Type{cluster.PolicyType()}) {
		c.caches = append(c.caches, &kindCache{source: source{Type: t, client: client}})
	}
	locks := source{
		Type:      c.cacheOf(cluster.KindLease).Type,
		client:    client,
		namespace: corev1.NamespaceNodeLease,
		locks:     true,
	}
	c.caches = append(c.caches, &kindCache{source: locks})
	return c
}

// ReadUnwatched lists anew the kinds that no watch keeps current, for a run that lasts for hours.
func (c *Cluster) ReadUnwatched(ctx context.Context) error {
	snapshot := c.Snapshot()
	return c.forEachKind(func(kind *kindCache) error {
		if kind.watching || !kind.neededFor(snapshot) {
			return nil
		}
		return c.relistIfAllowed(ctx, kind)
	})
}

// forEachKind visits the kinds concurrently. It returns the error of the first in
// their fixed order, so that the same fault always gives the same message.
func (c *Cluster) forEachKind(visit func(*kindCache) error) error {
	errs := make([]error, len(c.caches))
	var group sync.WaitGroup
	for i, kind := range c.caches {
		group.Go(func() { errs[i] = visit(kind) })
	}
	group.Wait()
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

// readIfNeeded reads the kinds that only some clusters need.
func (c *Cluster) readIfNeeded(ctx context.Context) error {
	snapshot := c.Snapshot()
	for _, kind := range c.caches {
		if kind.alwaysNeeded() || !kind.neededFor(snapshot) {
			continue
		}
		if err := c.relistIfAllowed(ctx, kind); err != nil {
			return err
		}
	}
	return nil
}

// relistIfAllowed is relist, but it is no error if a kind that only improves a plan is forbidden or not served.
func (c *Cluster) relistIfAllowed(ctx context.Context, kind *kindCache) error {
	err := c.relist(ctx, kind)
	warning := kind.forbiddenWarning()
	switch {
	case apierrors.IsForbidden(err) && warning != "":
		c.warn(warning)
		return nil
	case apierrors.IsNotFound(err) && kind.mayBeUnserved():
		return nil
	default:
		return err
	}
}

// cacheOf returns the cache of a kind, which has to have one.
func (c *Cluster) cacheOf(kind cluster.Kind) *kindCache {
	i := slices.IndexFunc(c.caches, func(cache *kindCache) bool { return cache.Kind == kind })
	return c.caches[i]
}

// relist replaces the cached objects of a kind with those that the server lists.
func (c *Cluster) relist(ctx context.Context, kind *kindCache) error {
	objects, version, err := kind.list(ctx, metav1.ListOptions{Limit: c.chunkSize})
	if kind.mayBeSkipped(err) && !kind.listed {
		return nil
	}
	if err != nil {
		return err
	}
	// Only the first list writes the flag, since other goroutines read it during later ones.
	if !kind.listed {
		kind.listed = true
	}
	c.update(func() {
		before := kind.objects
		kind.replace(objects, version)
		c.notifyOfList(kind, before)
		now := c.Now()
		for _, o := range objects {
			c.ends.Observe(o, cluster.FromList, now)
		}
	})
	return nil
}

// update makes a change under the lock, and signals it on Changed.
func (c *Cluster) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

// Changed receives after anything has changed.
func (c *Cluster) Changed() <-chan struct{} { return c.changed }

// Snapshot returns the cluster as it is known now.
func (c *Cluster) Snapshot() *cluster.Snapshot {
	var objects []cluster.Object
	c.mu.Lock()
	for _, kind := range c.caches {
		objects = slices.AppendSeq(objects, maps.Values(kind.objects))
	}
	warnings := slices.Clone(c.warnings)
	inventory := c.lookups.inventory()
	if time.Since(c.endsPrunedAt) > time.Minute {
		c.ends.Forget(objects, c.Now())
		c.endsPrunedAt = time.Now()
	}
	ends := c.ends.Clone()
	c.mu.Unlock()
	s := cluster.New(c.Now(), objects...)
	s.Warnings = warnings
	s.Inventory = inventory
	s.EndHistory = ends
	return s
}

// warn adds a warning to later snapshots, and reports whether it is new.
func (c *Cluster) warn(text string) (added bool) {
	c.update(func() {
		added = !slices.Contains(c.warnings, text)
		if added {
			c.warnings = append(c.warnings, text)
		}
	})
	return added
}

// observe trims an object from the reply to a request, and caches it. The caller must not change it afterwards.
func (c *Cluster) observe(o cluster.Object) {
	cluster.Trim(o)
	if kind := c.cacheFor(o); kind != nil {
		c.update(func() { kind.observe(o) })
	}
}

// cacheFor returns the cache for objects of this Go type, or nil.
func (c *Cluster) cacheFor(o cluster.Object) *kindCache {
	for _, kind := range c.caches {
		if reflect.TypeOf(kind.New()) == reflect.TypeOf(o) {
			return kind
		}
	}
	return nil
}

// reread is Refresh for one object, which must be of a kind that the cache holds.
func (c *Cluster) reread(ctx context.Context, o cluster.Object) error {
	identity := fields.Set{"metadata.name": o.GetName()}
	if o.GetNamespace() != "" {
		identity["metadata.namespace"] = o.GetNamespace()
	}
	return c.Refresh(ctx, c.cacheFor(o).Kind, metav1.ListOptions{FieldSelector: identity.String()})
}

// Refresh reads objects straight from the server. Afterwards the cache lacks
// none of them, however far behind its watch may be.
func (c *Cluster) Refresh(ctx context.Context, kind cluster.Kind, options metav1.ListOptions) error {
	cache := c.cacheOf(kind)
	options.Limit = c.chunkSize
	objects, _, err := cache.list(ctx, options)
	skipped := cache.mayBeSkipped(err) && !cache.listed
	if err != nil && !skipped {
		return fmt.Errorf("reading afresh: %w", err)
	}
	c.update(func() {
		for _, o := range objects {
			cache.observe(o)
		}
	})
	return nil
}

// Reload is Refresh for all of a kind in a namespace, or with "" in the cluster.
// Afterwards the cache also lacks those that have been deleted.
func (c *Cluster) Reload(ctx context.Context, kind cluster.Kind, namespace string) error {
	cache := c.cacheOf(kind)
	scoped := cache.source
	scoped.namespace = namespace
	objects, version, err := scoped.list(ctx, metav1.ListOptions{Limit: c.chunkSize})
	if apierrors.IsForbidden(err) && cache.forbiddenWarning() != "" {
		return nil
	}
	if err != nil {
		return fmt.Errorf("reading afresh: %w", err)
	}
	c.update(func() { cache.reconcile(objects, version, namespace) })
	return nil
}
