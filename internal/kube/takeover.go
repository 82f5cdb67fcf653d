package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// takenFromAnnotation names the run that a lock was taken from. That run removes it once it has stopped.
	takenFromAnnotation = "vmdrain.io/taken-from"
	// stoppingAnnotation is a time that such a run renews until then: a roll may have a command to wait for.
	stoppingAnnotation = "vmdrain.io/stopping"
)

// awaitHandover returns nil once the run that the lock was taken from has stopped, or has been
// silent for lockDuration. Such a run is dead, cut off or of an older release, and starts nothing more.
func (l *Lock) awaitHandover(ctx context.Context) error {
	const interval = 250 * time.Millisecond
	heard := time.Now()
	last := ""
	err := wait.PollUntilContextCancel(ctx, interval, false, func(ctx context.Context) (bool, error) {
		if err := l.Check(); err != nil && !errors.Is(err, ErrLockStale) {
			return false, err
		}
		lease, err := l.get(ctx)
		if err != nil || lease.Annotations[stoppingAnnotation] != last {
			heard = time.Now() // What cannot be read is no silence.
		}
		if err == nil {
			last = lease.Annotations[stoppingAnnotation]
		}
		return err == nil && !metav1.HasAnnotation(lease.ObjectMeta, takenFromAnnotation) ||
			time.Since(heard) >= lockDuration, nil
	})
	return cmp.Or(context.Cause(ctx), err)
}

// sayStopping tells whoever has taken the lock, and waits, that this run is still at work.
func (l *Lock) sayStopping(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, renewInterval/2)
	defer cancel()
	if lease, err := l.get(ctx); err != nil || !metav1.HasAnnotation(lease.ObjectMeta, takenFromAnnotation) {
		return
	}
	patch := fmt.Appendf(nil, `[{"op":"add","path":"/metadata/annotations/%s","value":%q}]`,
		strings.ReplaceAll(stoppingAnnotation, "/", "~1"), l.now().UTC().Format(metav1.RFC3339Micro))
	// The next may get through.
	_, _ = l.leases.Patch(ctx, l.subject.name, types.JSONPatchType, patch, metav1.PatchOptions{
		FieldManager: FieldManager,
	})
}

// handOver tells whoever has taken the lock that this run has stopped.
func (l *Lock) handOver(ctx context.Context, lease *coordinationv1.Lease) error {
	if lease.Annotations[takenFromAnnotation] != l.holder {
		return nil
	}
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"annotations":{%q:null}}}`,
		lease.ResourceVersion, takenFromAnnotation)
	_, err := l.leases.Patch(ctx, l.subject.name, types.MergePatchType, patch, metav1.PatchOptions{
		FieldManager: FieldManager,
	})
	return err
}

// whyLost names the run that has the lock now, if any has.
func (l *Lock) whyLost(ctx context.Context) error {
	if lease, err := l.get(ctx); err == nil && holderOf(lease) != "" {
		return fmt.Errorf("%w by %s", ErrLockLost, holderOf(lease))
	}
	return fmt.Errorf("%w or removed", ErrLockLost)
}
