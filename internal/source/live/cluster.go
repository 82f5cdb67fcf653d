// Package live takes Snapshots of a running cluster, and keeps them current.
package live

import (
	"cmp"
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
// shows the caller's own writes at once, so that nothing is done twice for lack of news.
type Cluster struct {
	*kube.Client
	// OnWarning, if set before the cluster is watched, is told what a step may not look up.
	OnWarning func(string)

	kinds     []*mirror
	chunkSize int64
	changed   chan struct{}

	mu       sync.Mutex // guards the stores, and all below
	warnings []string
	lookups  lookups
	// endings hears only from the watches and their lists, since a fresh read may skip the versions in between.
	endings       cluster.Endings
	endingsPruned time.Time
}

type mirror struct {
	source
	store
	// served is false for a kind that was not needed, and for KubeVirt's in a cluster without it.
	served bool
	// followed is set once a watch keeps it current.
	followed bool
}

// Read lists the cluster once. A chunkSize below zero turns paging off.
func Read(ctx context.Context, client *kube.Client, chunkSize int64) (*Cluster, error) {
	if err := client.Ping(ctx); err != nil {
		return nil, err
	}
	c := &Cluster{Client: client, chunkSize: max(chunkSize, 0), changed: make(chan struct{}, 1), lookups: newLookups()}
	for _, t := range slices.Concat(cluster.Types(), cluster.OptionalTypes(), []cluster.Type{cluster.PolicyType()}) {
		c.kinds = append(c.kinds, &mirror{source: source{Type: t, client: client}})
	}
	locks := source{
		Type:      c.mirror(cluster.KindLease).Type,
		client:    client,
		namespace: corev1.NamespaceNodeLease,
		locks:     true,
	}
	c.kinds = append(c.kinds, &mirror{source: locks})
	err := c.forEach(func(m *mirror) error {
		if m.need() != nil {
			return nil
		}
		return c.relist(ctx, m)
	})
	if err != nil {
		return nil, err
	}
	return c, c.readIfNeeded(ctx)
}

// ReadUnwatched lists anew the kinds that no watch keeps current, for a run that lasts for hours.
func (c *Cluster) ReadUnwatched(ctx context.Context) error {
	snapshot := c.Snapshot()
	return c.forEach(func(m *mirror) error {
		if needed := m.need(); m.followed || needed != nil && !needed(snapshot) {
			return nil
		}
		return c.relistIfAllowed(ctx, m)
	})
}

// forEach visits the kinds side by side. It returns the error of the first in
// their fixed order, so that the same fault always gives the same message.
func (c *Cluster) forEach(visit func(*mirror) error) error {
	errs := make([]error, len(c.kinds))
	var group sync.WaitGroup
	for i, m := range c.kinds {
		group.Go(func() { errs[i] = visit(m) })
	}
	group.Wait()
	return cmp.Or(errs...)
}

// readIfNeeded reads the kinds that only some clusters need.
func (c *Cluster) readIfNeeded(ctx context.Context) error {
	snapshot := c.Snapshot()
	for _, m := range c.kinds {
		if needed := m.need(); needed == nil || !needed(snapshot) {
			continue
		}
		if err := c.relistIfAllowed(ctx, m); err != nil {
			return err
		}
	}
	return nil
}

// relistIfAllowed does without the kinds that only improve a plan, if they are forbidden or not served.
func (c *Cluster) relistIfAllowed(ctx context.Context, m *mirror) error {
	err := c.relist(ctx, m)
	warning := m.forbiddenWarning()
	switch {
	case apierrors.IsForbidden(err) && warning != "":
		c.warn(warning)
		return nil
	case apierrors.IsNotFound(err) && m.mayBeUnserved():
		return nil
	default:
		return err
	}
}

func (c *Cluster) mirror(kind cluster.Kind) *mirror {
	return c.kinds[slices.IndexFunc(c.kinds, func(m *mirror) bool { return m.Kind == kind })]
}

func (c *Cluster) relist(ctx context.Context, m *mirror) error {
	objects, version, err := m.list(ctx, metav1.ListOptions{Limit: c.chunkSize})
	if m.absent(err) && !m.served {
		return nil
	}
	if err != nil {
		return err
	}
	if !m.served { // Later lists run beside its readers.
		m.served = true
	}
	c.update(func() {
		m.replace(objects, version)
		now := c.Now()
		for _, o := range objects {
			c.endings.Observe(o, cluster.Listed, now)
		}
	})
	return nil
}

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
	for _, m := range c.kinds {
		objects = slices.AppendSeq(objects, maps.Values(m.objects))
	}
	warnings := slices.Clone(c.warnings)
	inventory := c.lookups.inventory()
	if time.Since(c.endingsPruned) > time.Minute {
		c.endings.Forget(objects, c.Now())
		c.endingsPruned = time.Now()
	}
	endings := c.endings.Clone()
	c.mu.Unlock()
	s := cluster.New(c.Now(), objects...)
	s.Warnings = warnings
	s.Inventory = inventory
	s.Endings = endings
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

// observe takes over an object from the reply to a request.
func (c *Cluster) observe(o cluster.Object) {
	cluster.Trim(o)
	if m := c.mirrorOf(o); m != nil {
		c.update(func() { m.observe(o) })
	}
}

func (c *Cluster) mirrorOf(o cluster.Object) *mirror {
	for _, m := range c.kinds {
		if reflect.TypeOf(m.New()) == reflect.TypeOf(o) {
			return m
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
	return c.Refresh(ctx, c.mirrorOf(o).Kind, metav1.ListOptions{FieldSelector: identity.String()})
}

// Refresh reads objects straight from the server. Afterwards the cache lacks
// none of them, however far behind its watch may be.
func (c *Cluster) Refresh(ctx context.Context, kind cluster.Kind, options metav1.ListOptions) error {
	m := c.mirror(kind)
	options.Limit = c.chunkSize
	objects, _, err := m.list(ctx, options)
	if err != nil && (m.served || !m.absent(err)) {
		return fmt.Errorf("reading afresh: %w", err)
	}
	c.update(func() {
		for _, o := range objects {
			m.observe(o)
		}
	})
	return nil
}

// Reload is Refresh for all of a kind in a namespace, or with "" in the cluster.
// Afterwards the cache also lacks those that have been deleted.
func (c *Cluster) Reload(ctx context.Context, kind cluster.Kind, namespace string) error {
	m := c.mirror(kind)
	scoped := m.source
	scoped.namespace = namespace
	objects, version, err := scoped.list(ctx, metav1.ListOptions{Limit: c.chunkSize})
	if apierrors.IsForbidden(err) && m.forbiddenWarning() != "" {
		return nil
	}
	if err != nil {
		return fmt.Errorf("reading afresh: %w", err)
	}
	c.update(func() { m.reconcile(objects, version, namespace) })
	return nil
}
