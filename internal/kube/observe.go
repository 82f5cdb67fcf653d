package kube

import (
	"context"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
)

// lockLeases returns the client for the Leases that are locks.
func (c *Client) lockLeases() coordinationclient.LeaseInterface {
	return c.CoordinationV1().Leases(corev1.NamespaceNodeLease)
}

// observeExpiry watches another run's Lease without taking it. It returns nil once the Lease is released or has
// gone unrenewed for its duration, and a LockHeldError if it is renewed.
func (c *Client) observeExpiry(ctx context.Context, lease *coordinationv1.Lease) error {
	observer := &Lock{leases: c.lockLeases(), spec: lockSpec{name: lease.Name}, now: c.Now}
	return observer.awaitExpiry(ctx, lease)
}

// deleteIfUnchanged deletes another run's Lease, unless it has been written since it was read.
func (c *Client) deleteIfUnchanged(ctx context.Context, lease *coordinationv1.Lease) error {
	return Do(ctx, func(ctx context.Context) error {
		return c.lockLeases().Delete(ctx, lease.Name, *metav1.NewRVDeletionPrecondition(lease.ResourceVersion))
	})
}

// watchLease follows a Lease from the version given, and returns the first event that meets a condition.
func watchLease(
	ctx context.Context, leases coordinationclient.LeaseInterface, lease *coordinationv1.Lease,
	condition watchtools.ConditionFunc,
) (*watch.Event, error) {
	start := func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", lease.Name).String()
		return leases.Watch(ctx, options)
	}
	return watchtools.Until(ctx, lease.ResourceVersion, &cache.ListWatch{WatchFuncWithContext: start}, condition)
}
