package eviction

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// surge takes the next step in removing a pod without editing its budget. The pod is taken out
// of its ReplicaSet, and once the replacement that this starts is Ready, it is evicted.
func (e *Evictor) surge(ctx context.Context, s *cluster.Snapshot, v *budget.Verdict, pod *corev1.Pod) reconcile.Wait {
	ref := podRef(pod)
	record, _ := undo.ReadPod(pod)
	if record == nil {
		return e.takeOutOfReplicaSet(ctx, v, pod)
	}
	surge := v.SurgeOf(pod, record)
	if surge.Unwanted {
		// Its Deployment wants no pod, so it will be deleted once it is back.
		failed, ok := e.tryPutBack(ctx, s, ref)
		if !ok {
			return failed
		}
		return shuttingDownWait(pod)
	}
	if !surge.Replaced {
		return e.replacementWait(ctx, s, ref, surge)
	}
	e.evictAllowed(ctx, s, v, []*corev1.Pod{pod})
	return reconcile.WaitForBudget(ref, v)
}

// takeOutOfReplicaSet begins the surge of a pod, unless its budget is still waiting for an earlier pod.
func (e *Evictor) takeOutOfReplicaSet(ctx context.Context, v *budget.Verdict, pod *corev1.Pod) reconcile.Wait {
	ref := podRef(pod)
	if v.AwaitedBeforeOpening(pod) != "" || v.EvictedButStillReady(e.evicted) > 0 {
		return reconcile.WaitForBudget(ref, v)
	}
	failed, ok := e.backoff.Try(ref, "taking it out of its ReplicaSet", func() error {
		e.surged.Insert(ref) // Even a request that seems to fail may land.
		return e.client.EditPod(ctx, pod, undo.Surge)
	})
	if !ok {
		return failed
	}
	e.log.Did(ref, "taken out of its ReplicaSet, so that a replacement starts while it still serves")
	return noReplacementWait(ref)
}

func noReplacementWait(pod report.Object) reconcile.Wait {
	return reconcile.WaitFor(pod, reconcile.Waiting, report.ReasonSurged,
		"waiting for its ReplicaSet to create a replacement").Quiet().
		WithRemedy(remedy.Kubectl("describe", "replicasets", "-n", pod.Namespace))
}

// replacementWait says why a surged pod's replacement is not yet available. It is Failed if it is not expected to be.
func (e *Evictor) replacementWait(
	ctx context.Context, s *cluster.Snapshot, pod report.Object, surge budget.Surge,
) reconcile.Wait {
	replacement := surge.Starting
	if replacement == nil {
		return noReplacementWait(pod)
	}
	state := reconcile.Waiting
	if surge.Broken {
		state = reconcile.Failed
	}
	events := func(o cluster.Object) []corev1.Event { return e.client.Events(ctx, o) }
	cause := launcher.WhyNotStarted(s, replacement, events)
	wait := reconcile.WaitFor(pod, state, report.ReasonSurged,
		"it stays, since its replacement %s %s", replacement.Name, cmp.Or(cause.Text, "is not Ready"))
	selector := "involvedObject.name=" + replacement.Name
	return wait.WithRemedy(
		remedy.Kubectl("get", "events", "-n", pod.Namespace, "--field-selector", selector),
		remedy.Advise("if it cannot run twice, leave out --surge and accept the downtime"),
	)
}

// PutBack returns the node's surged pods to their ReplicaSets, each of which then drops
// the pod that is least ready. It returns a Wait for each that is still out. Call Wait first.
func (e *Evictor) PutBack(ctx context.Context, s *cluster.Snapshot) (waits []reconcile.Wait) {
	for _, pod := range undo.SurgedPods(s, e.node) {
		e.surged.Insert(podRef(pod))
	}
	for _, ref := range sortedByName(e.surged) {
		wait, ok := e.tryPutBack(ctx, s, ref)
		if !ok {
			waits = append(waits, wait)
		}
	}
	return waits
}

// tryPutBack returns a surged pod to its ReplicaSet, with a back-off. It reports false, with the reason,
// if the pod is still out. Someone else's edit of its label is a final failure.
func (e *Evictor) tryPutBack(ctx context.Context, s *cluster.Snapshot, ref report.Object) (reconcile.Wait, bool) {
	var edited *report.Why
	wait, ok := e.undoBackoff.Try(ref, "putting it back in its ReplicaSet", func() (err error) {
		edited, err = e.putBack(ctx, s, ref)
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
	if edited != nil {
		return e.undoBackoff.Delay(reconcile.WaitBecause(ref, reconcile.Failed, *edited)), false
	}
	if ok {
		e.surged.Delete(ref)
	}
	return wait, ok
}

// putBack reads a surged pod afresh, and returns it to its ReplicaSet, or deletes it if that is gone.
// If someone else has edited its label, it leaves the pod alone and says so in edited.
func (e *Evictor) putBack(ctx context.Context, s *cluster.Snapshot, ref report.Object) (edited *report.Why, err error) {
	pod, err := e.client.GetPod(ctx, ref.Namespace, ref.Name)
	if err != nil {
		return nil, err
	}
	record, _ := undo.ReadPod(pod)
	if record == nil || cluster.Terminating(pod) {
		return nil, nil
	}
	edited = record.PutBack(pod.DeepCopy())
	if edited != nil {
		return edited, nil
	}
	if record.Owner(s, pod) == nil {
		if err := e.client.DeletePod(ctx, pod, metav1.DeleteOptions{}); err != nil {
			return nil, err
		}
		e.log.Did(ref, "deleted, as it would have been with its ReplicaSet")
		return nil, nil
	}
	if err := e.client.EditPod(ctx, pod, func(pod *corev1.Pod) { record.PutBack(pod) }); err != nil {
		return nil, err
	}
	e.log.Did(ref, "put back in its ReplicaSet")
	return nil, nil
}
