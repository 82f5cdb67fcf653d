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
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
)

// lookupAge is how long an answer serves, since a step runs many times a second.
const lookupAge = 3 * time.Second

// lookups are the answers about single objects. Their kinds are too large or too
// private to mirror, and a user may be allowed to read none of them.
type lookups struct {
	exists map[cluster.Reference]bool
	asked  map[cluster.Reference]time.Time
	events map[types.UID]eventList

	expansions map[types.UID]cluster.Expansion
	refusals   map[cluster.Boot]string
	// expanded and judged say when each of those was last asked for.
	expanded map[types.UID]time.Time
	judged   map[cluster.Boot]time.Time

	// denied has, with no Name, the kinds and namespaces that are not asked for again.
	denied sets.Set[cluster.Reference]
}

type eventList struct {
	items []corev1.Event
	asked time.Time
}

func newLookups() lookups {
	return lookups{
		exists: map[cluster.Reference]bool{}, asked: map[cluster.Reference]time.Time{},
		events: map[types.UID]eventList{}, denied: sets.New[cluster.Reference](),
		expansions: map[types.UID]cluster.Expansion{}, expanded: map[types.UID]time.Time{},
		refusals: map[cluster.Boot]string{}, judged: map[cluster.Boot]time.Time{},
	}
}

func (l *lookups) inventory() cluster.Inventory {
	return cluster.Inventory{
		Exists: maps.Clone(l.exists), Expansions: maps.Clone(l.expansions), Refusals: maps.Clone(l.refusals),
		AllClaims: true,
	}
}

// ForgetLookups drops every answer, for a run that has no end. No work may be under way.
func (c *Cluster) ForgetLookups() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lookups = newLookups()
}

// LookUp answers a query, for later snapshots. An earlier answer serves if it
// is newer than since. It reports whether a plan could now differ.
func (c *Cluster) LookUp(ctx context.Context, query cluster.Query, since time.Time) (news bool, err error) {
	const concurrency = 8
	var changed atomic.Bool
	var reads errgroup.Group
	reads.SetLimit(concurrency)
	ask := func(question func() (bool, error)) {
		reads.Go(func() error {
			news, err := question()
			if news {
				changed.Store(true)
			}
			return err
		})
	}
	for ref := range sets.New(query.References...) {
		ask(func() (bool, error) { return c.lookUp(ctx, ref, since) })
	}
	for _, vm := range query.Expansions {
		ask(func() (bool, error) { return c.expand(ctx, vm, since) })
	}
	for _, next := range query.NextPods {
		ask(func() (bool, error) { return c.judge(ctx, next, since) })
	}
	err = reads.Wait()
	return changed.Load(), err
}

// Recheck is LookUp for a step, which repeats it. Should it fail, what was known stands.
func (c *Cluster) Recheck(ctx context.Context, query cluster.Query) {
	_, _ = c.LookUp(ctx, query, time.Now().Add(-lookupAge))
}

// lookUp finds out whether an object exists, and reports whether that is news.
func (c *Cluster) lookUp(ctx context.Context, ref cluster.Reference, since time.Time) (news bool, err error) {
	scope := cluster.Reference{Kind: ref.Kind, Namespace: ref.Namespace}
	c.mu.Lock()
	skip := c.lookups.asked[ref].After(since) || c.lookups.denied.Has(scope)
	c.mu.Unlock()
	if skip {
		return false, nil
	}
	known := cluster.ReferencedTypes()
	resource := known[slices.IndexFunc(known, func(t cluster.Type) bool { return t.Kind == ref.Kind })].Resource
	_, err = kube.Retry(ctx, func(ctx context.Context) (*metav1.PartialObjectMetadata, error) {
		return c.Metadata.Resource(resource).Namespace(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	})
	switch {
	case apierrors.IsForbidden(err):
		c.update(func() { c.lookups.denied.Insert(scope) })
		return c.warn(fmt.Sprintf("may not get %s: a VM could be shut down although one that it needs to "+
			"boot is missing", plural(ref.Kind))), nil
	case err != nil && !apierrors.IsNotFound(err):
		return false, fmt.Errorf("looking for %s: %w", ref, err)
	}
	// Before Kubernetes 1.34, dynamic resource allocation is served under other versions.
	exists := err == nil || resource.Group == resourcev1.GroupName && !namesObject(err)
	c.update(func() {
		existed, known := c.lookups.exists[ref]
		news = exists != (existed || !known)
		c.lookups.exists[ref] = exists
		c.lookups.asked[ref] = time.Now()
	})
	return news, nil
}

// namesObject tells the error for an object that does not exist from that for an API that does not.
func namesObject(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && status.ErrStatus.Details != nil && status.ErrStatus.Details.Name != "" &&
		!apierrors.IsUnexpectedServerError(err)
}

func plural(kind cluster.Kind) string {
	if strings.HasSuffix(string(kind), "s") {
		return string(kind) + "es"
	}
	return string(kind) + "s"
}

// Events returns the Events of an object. They only explain, so a failure gives none.
func (c *Cluster) Events(ctx context.Context, o cluster.Object) []corev1.Event {
	const warning = "may not list Events: a pod that cannot mount a volume or get its network looks merely slow, " +
		"and keeps its migration slot"
	const patience = 5 * time.Second
	scope := cluster.Reference{Kind: "Event", Namespace: o.GetNamespace()}
	c.mu.Lock()
	known := c.lookups.events[o.GetUID()]
	denied := c.lookups.denied.Has(scope)
	c.mu.Unlock()
	if denied || time.Since(known.asked) < lookupAge {
		return known.items
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	about := fields.OneTermEqualSelector("involvedObject.uid", string(o.GetUID()))
	list, err := c.CoreV1().Events(o.GetNamespace()).List(ctx, metav1.ListOptions{FieldSelector: about.String()})
	denied = apierrors.IsForbidden(err)
	if denied && c.warn(warning) && c.OnWarning != nil {
		c.OnWarning(warning)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	known.asked = time.Now()
	if err == nil {
		known.items = list.Items
	} else if denied {
		c.lookups.denied.Insert(scope)
	}
	c.lookups.events[o.GetUID()] = known
	return known.items
}
