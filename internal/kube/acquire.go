package kube

import (
	"context"
	"errors"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// lock takes a lock, which is a Lease, for a holder, whose name no other run may have.
// It calls onWait before it waits to see whether another holder is alive.
func (c *Client) lock(ctx context.Context, spec lockSpec, holder string, onWait func(holder string)) (*Lock, error) {
	l := &Lock{
		leases: c.lockLeases(),
		spec:   spec,
		holder: holder,
		now:    c.Now,
		lost:   make(chan struct{}),
	}
	for l.lease == nil {
		if err := l.tryAcquire(ctx, onWait); err != nil {
			return nil, err
		}
	}
	l.Since = lastWriteTime(l.lease)
	takenFromLiveRun := metav1.HasAnnotation(l.lease.ObjectMeta, takenFromAnnotation)
	l.startRenewing(ctx)
	if takenFromLiveRun {
		if err := l.awaitPreviousHolder(ctx); err != nil {
			l.stopRenewing() // To release it would let a third run in while the first is still at work.
			return nil, err
		}
	}
	return l, nil
}

// lastWriteTime returns when a Lease was last written, by the server's clock.
func lastWriteTime(lease *coordinationv1.Lease) metav1.Time {
	last := lease.CreationTimestamp
	for _, entry := range lease.ManagedFields {
		if last.Before(entry.Time) {
			last = *entry.Time
		}
	}
	return last
}

// tryAcquire creates the Lease or takes the one that is there, and sets l.lease.
// If it loses a race with another run, it returns nil and leaves l.lease nil.
func (l *Lock) tryAcquire(ctx context.Context, onWait func(holder string)) error {
	fresh := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: l.spec.name, Annotations: l.spec.annotations}}
	lease, err := l.writeAsHolder(ctx, fresh)
	if apierrors.IsAlreadyExists(err) {
		return l.tryTakeExisting(ctx, onWait)
	}
	if err != nil {
		return l.lockingError(err)
	}
	l.lease = lease
	return nil
}

// tryTakeExisting takes a Lease that exists, and sets l.lease. If another run holds it, it displaces that run
// or waits for its Lease to expire. If it loses a race with another run, it returns nil and leaves l.lease nil.
func (l *Lock) tryTakeExisting(ctx context.Context, onWait func(holder string)) error {
	lease, err := Retry(ctx, l.get)
	if lostRace(err) {
		return nil
	}
	if err != nil {
		return l.lockingError(err)
	}
	if other := holderOf(lease); other != "" && other != l.holder {
		onWait(other)
		if l.spec.takeOver {
			metav1.SetMetaDataAnnotation(&lease.ObjectMeta, takenFromAnnotation, other)
		} else {
			if err := l.awaitExpiry(ctx, lease); err != nil {
				return err
			}
			delete(lease.Annotations, takenFromAnnotation)
		}
	}
	lease, err = l.writeAsHolder(ctx, lease)
	if lostRace(err) {
		return nil
	}
	if err != nil {
		return l.lockingError(err)
	}
	l.lease = lease
	return nil
}

// lostRace reports whether a request failed because another run has just deleted or changed the Lease.
func lostRace(err error) bool { return apierrors.IsNotFound(err) || apierrors.IsConflict(err) }

func (l *Lock) lockingError(err error) error {
	return fmt.Errorf("locking %s: %w", l.spec.description, err)
}

// writeAsHolder names us as the holder of a Lease, and creates it or replaces exactly the version given.
func (l *Lock) writeAsHolder(ctx context.Context, lease *coordinationv1.Lease) (*coordinationv1.Lease, error) {
	// A conflict is kept from Retry, which would repeat the write. The Lease has to be judged afresh.
	var conflict error
	send := func(ctx context.Context) (*coordinationv1.Lease, error) {
		if lease.ResourceVersion == "" {
			return l.leases.Create(ctx, lease, metav1.CreateOptions{FieldManager: FieldManager})
		}
		written, err := l.leases.Update(ctx, lease, metav1.UpdateOptions{FieldManager: FieldManager})
		if apierrors.IsConflict(err) {
			conflict = err
			return written, nil
		}
		return written, err
	}
	written, err := Retry(ctx, func(ctx context.Context) (*coordinationv1.Lease, error) {
		l.renewedAt = time.Now()
		now := metav1.NewMicroTime(l.now())
		metav1.SetMetaDataLabel(&lease.ObjectMeta, cluster.LockLabel, string(l.spec.purpose))
		lease.Spec = coordinationv1.LeaseSpec{
			HolderIdentity:       &l.holder,
			LeaseDurationSeconds: new(int32(lockDuration.Seconds())),
			AcquireTime:          &now,
			RenewTime:            &now,
		}
		return Call(ctx, send)
	})
	return written, errors.Join(err, conflict)
}

// timeToExpiry returns how much longer a Lease has to go unrenewed before its holder counts as dead.
func timeToExpiry(lease *coordinationv1.Lease, now time.Time) time.Duration {
	seconds := ptr.Deref(lease.Spec.LeaseDurationSeconds, int32(lockDuration.Seconds()))
	duration := time.Duration(seconds) * time.Second
	// Only a Lease with our label is stamped by the server's clock.
	if lease.Spec.RenewTime == nil || lease.Labels[cluster.LockLabel] == "" {
		return duration
	}
	// Even then there is time for one renewal to show, in case a clock is wrong.
	left := duration - now.Sub(lease.Spec.RenewTime.Time)
	return min(max(left, timeForOneRenewal), duration)
}

// awaitExpiry returns nil once another run's Lease is released or has gone
// unrenewed for its duration. It returns a LockHeldError if it is renewed.
func (l *Lock) awaitExpiry(ctx context.Context, lease *coordinationv1.Lease) error {
	untilExpiry, cancel := context.WithTimeout(ctx, timeToExpiry(lease, l.now()))
	defer cancel()
	hasChanged := func(event watch.Event) (bool, error) {
		current, isLease := event.Object.(*coordinationv1.Lease)
		if !isLease {
			return false, nil
		}
		renewed := event.Type == watch.Modified && !current.Spec.RenewTime.Equal(lease.Spec.RenewTime)
		if renewed && holderOf(current) != "" {
			return false, &LockHeldError{spec: l.spec, holder: holderOf(current)}
		}
		// A roll's Lease is also written when the roll is paused. Only its deletion releases it.
		isOfRoll := current.Labels[cluster.LockLabel] == string(cluster.LockRoll)
		return !isOfRoll || event.Type == watch.Deleted, nil
	}
	_, err := watchLease(untilExpiry, l.leases, lease, hasChanged)
	if _, held := errors.AsType[*LockHeldError](err); held {
		return err
	}
	if err != nil {
		// A watch that failed early does not show that the Lease went unrenewed. The update's precondition will.
		<-untilExpiry.Done()
	}
	return context.Cause(ctx)
}
