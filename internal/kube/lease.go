package kube

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

const (
	// lockDuration is the silence after which a contender takes over.
	lockDuration = 15 * time.Second
	// lockValidity is shorter, so that the holder stops before a contender starts.
	lockValidity  = 10 * time.Second
	renewInterval = 5 * time.Second
	retryInterval = 500 * time.Millisecond
)

// The states of a Lock that is not safely held.
var (
	ErrLockLost  = errors.New("the node's lock was taken over")
	ErrLockStale = errors.New("the node's lock cannot be renewed")
	// ErrUnauthorized is final, since nothing else that the run asks for will be granted either.
	ErrUnauthorized = errors.New("the API server no longer accepts these credentials (Unauthorized), so log in again")
)

// subject is what a lock is for.
type subject struct {
	name, noun string
	purpose    cluster.LockPurpose
	// takeOver is set if a live holder is to be displaced.
	takeOver    bool
	annotations map[string]string
}

// nodeLock is for the work on one node.
func nodeLock(name string, purpose cluster.LockPurpose, takeOver bool) subject {
	return subject{name: cluster.LockName(name), noun: "node " + name, purpose: purpose, takeOver: takeOver}
}

// shutdownLock is the right to shut VMs down, in the whole cluster. No node's lock can have its name.
func shutdownLock() subject {
	return subject{name: "vmdrain.shutdowns", noun: "the shutting down of VMs", purpose: cluster.LockShutdown}
}

// LockHeldError means that another live run has the lock.
type LockHeldError struct {
	subject subject
	holder  string
}

func (e *LockHeldError) Error() string {
	if e.subject.purpose == cluster.LockRestore {
		return fmt.Sprintf("%s is locked by another run: %s; --take-over stops that run", e.subject.noun, e.holder)
	}
	return fmt.Sprintf("%s is locked by another run: %s", e.subject.noun, e.holder)
}

// Lock is a held Lease, renewed until it is released.
type Lock struct {
	leases  coordinationclient.LeaseInterface
	subject subject
	holder  string
	now     func() time.Time
	stop    func()
	// Since is when the lock was taken by the server's clock, which is the one on other objects.
	Since metav1.Time

	mu      sync.Mutex
	lease   *coordinationv1.Lease
	renewed time.Time
	// lost is closed once failure says who has the lock.
	lost chan struct{}
	// failure is that of the last renewal.
	failure error
}

// lock takes a lock, by way of a Lease, for a holder, whose name no other run may have.
// It calls onWait before it waits to see whether another holder is alive.
func (c *Client) lock(ctx context.Context, subject subject, holder string, onWait func(holder string)) (*Lock, error) {
	l := &Lock{
		leases:  c.CoordinationV1().Leases(corev1.NamespaceNodeLease),
		subject: subject,
		holder:  holder,
		now:     c.Now,
		lost:    make(chan struct{}),
	}
	for l.lease == nil {
		if err := l.contend(ctx, onWait); err != nil {
			return nil, err
		}
	}
	displaced := metav1.HasAnnotation(l.lease.ObjectMeta, takenFromAnnotation)
	// The clean-up after a cancellation still needs the lock.
	renewing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var group sync.WaitGroup
	group.Go(func() { l.keep(renewing) })
	l.stop = func() {
		cancel()
		group.Wait()
	}
	if displaced {
		if err := l.awaitHandover(ctx); err != nil {
			l.stop() // To release it would let a third run in beside the first.
			return nil, err
		}
	}
	return l, nil
}

func holderOf(lease *coordinationv1.Lease) string { return ptr.Deref(lease.Spec.HolderIdentity, "") }

// contend makes one bid. It returns nil without the lease if the bid lost a race.
func (l *Lock) contend(ctx context.Context, onWait func(string)) error {
	lease, err := l.write(ctx, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: l.subject.name, Annotations: l.subject.annotations},
	})
	if apierrors.IsAlreadyExists(err) {
		lease, err = Retry(ctx, l.get)
		if err == nil && holderOf(lease) != l.holder && holderOf(lease) != "" {
			onWait(holderOf(lease))
			if l.subject.takeOver {
				metav1.SetMetaDataAnnotation(&lease.ObjectMeta, takenFromAnnotation, holderOf(lease))
			} else if err := l.awaitSilence(ctx, lease); err != nil {
				return err
			} else {
				delete(lease.Annotations, takenFromAnnotation)
			}
		}
		if err == nil {
			lease, err = l.write(ctx, lease)
		}
		if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
			return nil
		}
	}
	if err != nil {
		return fmt.Errorf("locking %s: %w", l.subject.noun, err)
	}
	l.lease = lease
	l.Since = lease.CreationTimestamp
	for _, entry := range lease.ManagedFields {
		if l.Since.Before(entry.Time) {
			l.Since = *entry.Time
		}
	}
	return nil
}

func (l *Lock) get(ctx context.Context) (*coordinationv1.Lease, error) {
	return l.leases.Get(ctx, l.subject.name, metav1.GetOptions{})
}

// write creates the lease, or replaces exactly the version given.
func (l *Lock) write(ctx context.Context, lease *coordinationv1.Lease) (*coordinationv1.Lease, error) {
	var conflict error
	written, err := Retry(ctx, func(ctx context.Context) (*coordinationv1.Lease, error) {
		l.renewed = time.Now()
		now := metav1.NewMicroTime(l.now())
		metav1.SetMetaDataLabel(&lease.ObjectMeta, cluster.LockLabel, string(l.subject.purpose))
		lease.Spec = coordinationv1.LeaseSpec{
			HolderIdentity:       &l.holder,
			LeaseDurationSeconds: new(int32(lockDuration.Seconds())),
			AcquireTime:          &now,
			RenewTime:            &now,
		}
		return Call(ctx, func(ctx context.Context) (*coordinationv1.Lease, error) {
			if lease.ResourceVersion == "" {
				return l.leases.Create(ctx, lease, metav1.CreateOptions{FieldManager: FieldManager})
			}
			written, err := l.leases.Update(ctx, lease, metav1.UpdateOptions{FieldManager: FieldManager})
			if apierrors.IsConflict(err) {
				conflict = err
				err = nil // Not worth a retry: the lease must be judged afresh.
			}
			return written, err
		})
	})
	return written, errors.Join(err, conflict)
}

// silenceLeft returns how much longer a lease has to go unrenewed. Only a labelled one is stamped by the
// server's clock. Even then there is time for one renewal to show, in case a clock is wrong.
func silenceLeft(lease *coordinationv1.Lease, now time.Time) time.Duration {
	whole := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, int32(lockDuration.Seconds()))) * time.Second
	if lease.Spec.RenewTime == nil || lease.Labels[cluster.LockLabel] == "" {
		return whole
	}
	return min(max(whole-now.Sub(lease.Spec.RenewTime.Time), renewInterval+2*retryInterval), whole)
}

// awaitSilence returns nil once the lease is released or has gone unrenewed for its duration.
func (l *Lock) awaitSilence(ctx context.Context, lease *coordinationv1.Lease) error {
	limited, cancel := context.WithTimeout(ctx, silenceLeft(lease, l.now()))
	defer cancel()
	changes := &cache.ListWatch{WatchFuncWithContext: func(
		ctx context.Context, options metav1.ListOptions,
	) (watch.Interface, error) {
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", l.subject.name).String()
		return l.leases.Watch(ctx, options)
	}}
	_, err := watchtools.Until(limited, lease.ResourceVersion, changes, func(event watch.Event) (bool, error) {
		current, ok := event.Object.(*coordinationv1.Lease)
		if ok && event.Type == watch.Modified && holderOf(current) != "" &&
			!current.Spec.RenewTime.Equal(lease.Spec.RenewTime) {
			return false, &LockHeldError{subject: l.subject, holder: holderOf(current)}
		}
		return ok, nil
	})
	if _, held := errors.AsType[*LockHeldError](err); held {
		return err
	}
	if err != nil {
		// A watch that failed early is no proof of silence. The update's precondition is.
		<-limited.Done()
	}
	return context.Cause(ctx)
}

func (l *Lock) keep(ctx context.Context) {
	for delay := renewInterval; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
		err := l.renew(ctx)
		switch {
		case errors.Is(err, ErrLockLost):
			l.sayStopping(ctx)
			delay = renewInterval / 2
		case err != nil:
			delay = retryInterval
		default:
			delay = renewInterval
		}
	}
}

// renew tests the holder rather than the version, so a lost reply does no harm.
func (l *Lock) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, renewInterval/2)
	defer cancel()
	now := time.Now()
	patch := fmt.Appendf(nil,
		`[{"op":"test","path":"/spec/holderIdentity","value":%q},{"op":"replace","path":"/spec/renewTime","value":%q}]`,
		l.holder, l.now().UTC().Format(metav1.RFC3339Micro))
	lease, err := l.leases.Patch(ctx, l.subject.name, types.JSONPatchType, patch, metav1.PatchOptions{
		FieldManager: FieldManager,
	})
	if apierrors.IsNotFound(err) || apierrors.IsInvalid(err) {
		err = l.whyLost(ctx)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if errors.Is(l.failure, ErrLockLost) {
		return l.failure
	}
	l.failure = err
	switch {
	case err == nil:
		l.lease = lease
		l.renewed = now
	case errors.Is(err, ErrLockLost):
		close(l.lost)
	}
	return err
}

// Check returns nil while it is safe to start work. ErrLockStale may pass.
func (l *Lock) Check() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case errors.Is(l.failure, ErrLockLost):
		return l.failure
	// The wall clock, unlike the monotonic one, goes on while a laptop sleeps.
	case max(time.Since(l.renewed), time.Since(l.renewed.Round(0))) <= lockValidity:
		return nil
	case apierrors.IsUnauthorized(l.failure):
		return ErrUnauthorized
	case apierrors.IsForbidden(l.failure):
		return fmt.Errorf("%w: %w", ErrLockStale, l.failure)
	}
	return ErrLockStale
}

// Release gives the lock up. If that fails the lease merely falls silent, and
// the next run takes it over.
func (l *Lock) Release(ctx context.Context) {
	l.stop()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lockValidity)
	defer cancel()
	lease := l.lease
	if errors.Is(l.failure, ErrLockLost) {
		lease = nil
	}
	_, _ = Retry(ctx, func(ctx context.Context) (_ struct{}, err error) {
		if lease == nil {
			lease, err = l.get(ctx)
			if err != nil {
				lease = nil
				return struct{}{}, err
			}
		}
		if holderOf(lease) == l.holder {
			err = l.leases.Delete(ctx, l.subject.name, *metav1.NewRVDeletionPrecondition(lease.ResourceVersion))
		} else {
			err = l.handOver(ctx, lease)
		}
		lease = nil
		return struct{}{}, err
	})
}
