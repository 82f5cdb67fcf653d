package kube

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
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
	// timeForOneRenewal is how long a live holder may take to show that it is.
	timeForOneRenewal = renewInterval + 2*retryInterval
)

// The states of a Lock that is not safely held.
var (
	ErrLockLost  = errors.New("the node's lock was taken over")
	ErrLockStale = errors.New("the node's lock cannot be renewed")
	// ErrUnauthorized is final, since nothing else that the run asks for will be granted either.
	ErrUnauthorized = errors.New("the API server no longer accepts these credentials (Unauthorized), so log in again")
)

// lockSpec describes a lock that is to be taken.
type lockSpec struct {
	// name is that of the Lease.
	name string
	// description names what is locked, for messages.
	description string
	purpose     cluster.LockPurpose
	// takeOver is set if a live holder is to be displaced.
	takeOver    bool
	annotations map[string]string
}

// nodeLock is for the work on one node.
func nodeLock(name string, request LockRequest) lockSpec {
	return lockSpec{
		name:        cluster.LockName(name),
		description: "node " + name,
		purpose:     request.Purpose,
		takeOver:    request.TakeOver,
	}
}

// shutdownLock is the right to shut VMs down, in the whole cluster. No node's lock can have its name.
func shutdownLock() lockSpec {
	return lockSpec{name: "vmdrain.shutdowns", description: "the shutting down of VMs", purpose: cluster.LockShutdown}
}

// LockHeldError means that another live run has the lock.
type LockHeldError struct {
	spec   lockSpec
	holder string
}

func (e *LockHeldError) Error() string {
	message := fmt.Sprintf("%s is locked by another run: %s", e.spec.description, e.holder)
	if e.spec.purpose == cluster.LockRestore {
		message += "; --take-over stops that run"
	}
	return message
}

// Lock is a held Lease, renewed until it is released.
type Lock struct {
	leases coordinationclient.LeaseInterface
	spec   lockSpec
	holder string
	now    func() time.Time
	// stopRenewing returns once the renewals have ended.
	stopRenewing func()
	// Since is when the lock was taken by the server's clock, which is the one on other objects.
	Since metav1.Time

	mu    sync.Mutex
	lease *coordinationv1.Lease
	// renewedAt is when the last write or renewal that succeeded was sent, by our own clock.
	renewedAt time.Time
	// lost is closed once failure says who has the lock.
	lost chan struct{}
	// failure is that of the last renewal.
	failure error
}

func holderOf(lease *coordinationv1.Lease) string { return ptr.Deref(lease.Spec.HolderIdentity, "") }

// get reads the lock's Lease.
func (l *Lock) get(ctx context.Context) (*coordinationv1.Lease, error) {
	return l.leases.Get(ctx, l.spec.name, metav1.GetOptions{})
}

// patch patches the lock's Lease.
func (l *Lock) patch(ctx context.Context, kind types.PatchType, patch []byte) (*coordinationv1.Lease, error) {
	return l.leases.Patch(ctx, l.spec.name, kind, patch, metav1.PatchOptions{FieldManager: FieldManager})
}

// startRenewing renews the lock in the background until stopRenewing is called.
// It outlasts ctx, since the clean-up after a cancellation still needs the lock.
func (l *Lock) startRenewing(ctx context.Context) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var group sync.WaitGroup
	group.Go(func() { l.keepRenewing(ctx) })
	l.stopRenewing = func() {
		cancel()
		group.Wait()
	}
}

// keepRenewing renews the lock until ctx ends. Once the lock is lost, it
// keeps telling the new holder that this run has yet to stop.
func (l *Lock) keepRenewing(ctx context.Context) {
	delay := renewInterval
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
		err := l.renew(ctx)
		switch {
		case errors.Is(err, ErrLockLost):
			l.markStopping(ctx)
			delay = renewInterval / 2
		case err != nil:
			delay = retryInterval
		default:
			delay = renewInterval
		}
	}
}

// renew updates the Lease's renewTime if we still hold it, and stores the outcome for Check.
// It tests the holder rather than the version, so a lost reply does no harm.
func (l *Lock) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, renewInterval/2)
	defer cancel()
	now := time.Now()
	patch := fmt.Appendf(nil,
		`[{"op":"test","path":"/spec/holderIdentity","value":%q},{"op":"replace","path":"/spec/renewTime","value":%q}]`,
		l.holder, l.now().UTC().Format(metav1.RFC3339Micro))
	lease, err := l.patch(ctx, types.JSONPatchType, patch)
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
		l.renewedAt = now
	case errors.Is(err, ErrLockLost):
		close(l.lost)
	}
	return err
}

// Check returns nil while it is safe to start work. ErrLockStale may pass.
func (l *Lock) Check() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	// The wall clock, unlike the monotonic one, goes on while a laptop sleeps.
	wallClockAge := time.Since(l.renewedAt.Round(0))
	age := max(time.Since(l.renewedAt), wallClockAge)
	switch {
	case errors.Is(l.failure, ErrLockLost):
		return l.failure
	case age <= lockValidity:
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
	l.stopRenewing()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lockValidity)
	defer cancel()
	// The first try goes by the last renewal, unless the lock has been lost since. Any other reads the Lease afresh.
	known := l.lease
	if errors.Is(l.failure, ErrLockLost) {
		known = nil
	}
	_, _ = Retry(ctx, func(ctx context.Context) (struct{}, error) {
		err := l.releaseOnce(ctx, known)
		known = nil
		return struct{}{}, err
	})
}

// releaseOnce deletes the Lease if it is still ours, and otherwise tells its new
// holder that this run has stopped. If lease is nil, it reads the Lease first.
func (l *Lock) releaseOnce(ctx context.Context, lease *coordinationv1.Lease) (err error) {
	if lease == nil {
		lease, err = l.get(ctx)
		if err != nil {
			return err
		}
	}
	if holderOf(lease) != l.holder {
		return l.markStopped(ctx, lease)
	}
	return l.leases.Delete(ctx, l.spec.name, *metav1.NewRVDeletionPrecondition(lease.ResourceVersion))
}
