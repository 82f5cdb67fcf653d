package kube

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

const (
	// takenFromAnnotation names the run that a lock was taken from. That run removes it once it has stopped.
	takenFromAnnotation = "vmdrain.io/taken-from"
	// stoppingAnnotation is a time that such a run renews until then: a roll may have a command to wait for.
	stoppingAnnotation = "vmdrain.io/stopping"
)

// awaitPreviousHolder returns nil once the run that the lock was taken from has stopped, or has been
// silent for lockDuration. Such a run is dead, cut off or of an older release, and starts nothing more.
func (l *Lock) awaitPreviousHolder(ctx context.Context) error {
	const interval = 250 * time.Millisecond
	silentSince := time.Now()
	lastStamp := ""
	err := wait.PollUntilContextCancel(ctx, interval, false, func(ctx context.Context) (bool, error) {
		if err := l.Check(); err != nil && !errors.Is(err, ErrLockStale) {
			return false, err
		}
		lease, err := l.get(ctx)
		if err != nil {
			klog.FromContext(ctx).V(1).Info("Could not read the lock; trying again", "err", err)
			silentSince = time.Now() // A Lease that cannot be read does not show silence.
			return false, nil
		}
		if stamp := lease.Annotations[stoppingAnnotation]; stamp != lastStamp {
			lastStamp = stamp
			silentSince = time.Now()
		}
		stopped := !metav1.HasAnnotation(lease.ObjectMeta, takenFromAnnotation)
		return stopped || time.Since(silentSince) >= lockDuration, nil
	})
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// markStopping tells whoever has taken the lock, and waits, that this run is still at work.
func (l *Lock) markStopping(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, renewInterval/2)
	defer cancel()
	lease, err := l.get(ctx)
	if err != nil || !metav1.HasAnnotation(lease.ObjectMeta, takenFromAnnotation) {
		return
	}
	escapedKey := strings.ReplaceAll(stoppingAnnotation, "/", "~1")
	stamp := l.now().UTC().Format(metav1.RFC3339Micro)
	patch := fmt.Appendf(nil, `[{"op":"add","path":"/metadata/annotations/%s","value":%q}]`, escapedKey, stamp)
	_, _ = l.patch(ctx, types.JSONPatchType, patch) // The next may get through.
}

// markStopped tells whoever has taken the lock from this run that this run has stopped.
func (l *Lock) markStopped(ctx context.Context, lease *coordinationv1.Lease) error {
	if lease.Annotations[takenFromAnnotation] != l.holder {
		return nil
	}
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"annotations":{%q:null}}}`,
		lease.ResourceVersion, takenFromAnnotation)
	_, err := l.patch(ctx, types.MergePatchType, patch)
	return err
}

// whyLost returns an ErrLockLost that names the run that has the lock now, if any has.
func (l *Lock) whyLost(ctx context.Context) error {
	lease, err := l.get(ctx)
	if err == nil && holderOf(lease) != "" {
		return fmt.Errorf("%w by %s", ErrLockLost, holderOf(lease))
	}
	return fmt.Errorf("%w or removed", ErrLockLost)
}
