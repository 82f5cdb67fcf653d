package kube

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
)

// takenFromAnnotation names the run that a lock was taken from. That run removes it once it has stopped.
const takenFromAnnotation = "vmdrain.io/taken-from"

// awaitHandover returns nil once the run that the lock was taken from has stopped. One that does
// not say so is dead, cut off or of an older release, and has stopped after lockDuration all the same.
func (l *Lock) awaitHandover(ctx context.Context) error {
	const interval = 250 * time.Millisecond
	_ = wait.PollUntilContextTimeout(ctx, interval, lockDuration, false, func(ctx context.Context) (bool, error) { // Silence will do.
		lease, err := l.get(ctx)
		return err == nil && !metav1.HasAnnotation(lease.ObjectMeta, takenFromAnnotation), nil
	})
	return context.Cause(ctx)
}

// handOver tells whoever has taken the lock that this run has stopped.
func (l *Lock) handOver(ctx context.Context, lease *coordinationv1.Lease) error {
	if lease.Annotations[takenFromAnnotation] != l.holder {
		return nil
	}
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"annotations":{%q:null}}}`, lease.ResourceVersion, takenFromAnnotation)
	_, err := l.leases.Patch(ctx, l.subject.name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: FieldManager})
	return err
}

// whyLost names the run that has the lock now, if any has.
func (l *Lock) whyLost(ctx context.Context) error {
	if lease, err := l.get(ctx); err == nil && holderOf(lease) != "" {
		return fmt.Errorf("%w by %s", ErrLockLost, holderOf(lease))
	}
	return fmt.Errorf("%w or removed", ErrLockLost)
}
