package live

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
)

// lookupTTL is how long an answer is reused, since the wait loop may ask many times a second.
const lookupTTL = 3 * time.Second

// lookups are the answers about single objects. Their kinds are too large or too
// private to cache whole, and a user may be allowed to read none of them.
type lookups struct {
	exists          map[cluster.Reference]bool
	existsCheckedAt map[cluster.Reference]time.Time

	// expansions are by the UID of their VM.
	expansions map[types.UID]cluster.Expansion
	expandedAt map[types.UID]time.Time

	refusals           map[cluster.Boot]string
	admissionCheckedAt map[cluster.Boot]time.Time

	// events are by the UID of the object that they are about.
	events map[types.UID]eventList

	// denied has, with no Name, the kinds and namespaces that were forbidden. They are not asked for again.
	denied sets.Set[cluster.Reference]
}

type eventList struct {
	items    []corev1.Event
	listedAt time.Time
}

func newLookups() lookups {
	return lookups{
		exists:             map[cluster.Reference]bool{},
		existsCheckedAt:    map[cluster.Reference]time.Time{},
		expansions:         map[types.UID]cluster.Expansion{},
		expandedAt:         map[types.UID]time.Time{},
		refusals:           map[cluster.Boot]string{},
		admissionCheckedAt: map[cluster.Boot]time.Time{},
		events:             map[types.UID]eventList{},
		denied:             sets.New[cluster.Reference](),
	}
}

// inventory returns a copy of the answers, for a snapshot.
func (l *lookups) inventory() cluster.Inventory {
	return cluster.Inventory{
		Exists:     maps.Clone(l.exists),
		Expansions: maps.Clone(l.expansions),
		Refusals:   maps.Clone(l.refusals),
		AllClaims:  true,
	}
}

// ForgetLookups drops every answer, for a run that has no end. No work may be under way.
func (c *Cluster) ForgetLookups() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lookups = newLookups()
}

// LookUp answers a query, for later snapshots. An earlier answer is reused if it
// is newer than since. It reports whether a plan could now differ.
func (c *Cluster) LookUp(ctx context.Context, query cluster.Query, since time.Time) (changed bool, err error) {
	const concurrency = 8
	var anyChanged atomic.Bool
	var reads errgroup.Group
	reads.SetLimit(concurrency)
	ask := func(question func() (bool, error)) {
		reads.Go(func() error {
			changed, err := question()
			if changed {
				anyChanged.Store(true)
			}
			return err
		})
	}
	for ref := range sets.New(query.References...) {
		ask(func() (bool, error) { return c.checkExists(ctx, ref, since) })
	}
	for _, vm := range query.Expansions {
		ask(func() (bool, error) { return c.expand(ctx, vm, since) })
	}
	for _, next := range query.NextPods {
		ask(func() (bool, error) { return c.checkAdmission(ctx, next, since) })
	}
	err = reads.Wait()
	// The cache is shared, so the plan of another node may have got an answer since this one's snapshot was taken.
	c.mu.Lock()
	defer c.mu.Unlock()
	return anyChanged.Load() || !query.Known.AgreesWith(c.lookups.inventory(), query), err
}

// Recheck is LookUp for the wait loop, which calls it again and again. If it fails, the earlier answers stay.
func (c *Cluster) Recheck(ctx context.Context, query cluster.Query) {
	_, _ = c.LookUp(ctx, query, time.Now().Add(-lookupTTL))
}

// checkExists finds out whether an object exists, unless it has an answer from after since.
// It reports whether a plan could now differ.
func (c *Cluster) checkExists(ctx context.Context, ref cluster.Reference, since time.Time) (changed bool, err error) {
	scope := cluster.Reference{Kind: ref.Kind, Namespace: ref.Namespace}
	c.mu.Lock()
	skip := c.lookups.existsCheckedAt[ref].After(since) || c.lookups.denied.Has(scope)
	c.mu.Unlock()
	if skip {
		return false, nil
	}
	resource := referencedResource(ref.Kind)
	_, err = kube.Retry(ctx, func(ctx context.Context) (*metav1.PartialObjectMetadata, error) {
		return c.Metadata.Resource(resource).Namespace(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	})
	switch {
	case apierrors.IsForbidden(err):
		c.update(func() { c.lookups.denied.Insert(scope) })
		changed = c.warn("may not get " + plural(ref.Kind) +
			": a VM could be shut down although one that it needs to boot is missing")
		return changed, nil
	case err != nil && !apierrors.IsNotFound(err):
		return false, fmt.Errorf("looking for %s: %w", ref, err)
	}
	// Before Kubernetes 1.34, dynamic resource allocation is served under other versions.
	otherVersion := resource.Group == resourcev1.GroupName && !namesObject(err)
	exists := err == nil || otherVersion
	c.update(func() {
		existed, known := c.lookups.exists[ref]
		assumedToExist := existed || !known
		changed = exists != assumedToExist
		c.lookups.exists[ref] = exists
		c.lookups.existsCheckedAt[ref] = time.Now()
	})
	return changed, nil
}

// referencedResource returns where one of cluster.ReferencedTypes is served.
func referencedResource(kind cluster.Kind) schema.GroupVersionResource {
	known := cluster.ReferencedTypes()
	i := slices.IndexFunc(known, func(t cluster.Type) bool { return t.Kind == kind })
	return known[i].Resource
}

// namesObject reports whether a NotFound is about an object, and not about an API that the server lacks.
func namesObject(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || apierrors.IsUnexpectedServerError(err) {
		return false
	}
	details := status.ErrStatus.Details
	return details != nil && details.Name != ""
}

func plural(kind cluster.Kind) string {
	if strings.HasSuffix(string(kind), "s") {
		return string(kind) + "es"
	}
	return string(kind) + "s"
}

// Events returns the Events of an object. They only explain a wait, so after a failure it returns those that it had.
func (c *Cluster) Events(ctx context.Context, o cluster.Object) []corev1.Event {
	const warning = "may not list Events: a pod that cannot mount a volume or get its network looks merely slow, " +
		"and keeps its migration slot"
	const timeout = 5 * time.Second
	scope := cluster.Reference{Kind: "Event", Namespace: o.GetNamespace()}
	c.mu.Lock()
	known := c.lookups.events[o.GetUID()]
	denied := c.lookups.denied.Has(scope)
	c.mu.Unlock()
	if denied || time.Since(known.listedAt) < lookupTTL {
		return known.items
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	about := fields.OneTermEqualSelector("involvedObject.uid", string(o.GetUID()))
	list, err := c.CoreV1().Events(o.GetNamespace()).List(ctx, metav1.ListOptions{FieldSelector: about.String()})
	denied = apierrors.IsForbidden(err)
	if denied {
		isNew := c.warn(warning)
		if isNew && c.OnWarning != nil {
			c.OnWarning(warning)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	known.listedAt = time.Now()
	if err == nil {
		known.items = list.Items
	} else if denied {
		c.lookups.denied.Insert(scope)
	}
	c.lookups.events[o.GetUID()] = known
	return known.items
}
