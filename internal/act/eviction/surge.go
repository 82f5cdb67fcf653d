package eviction

import (
	"cmp"
	"context"
	"maps"
	"slices"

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

// surge takes a pod one step past a budget that stays as it is: out of its ReplicaSet, and once another is
// Ready, evicted.
func (e *Evictor) surge(ctx context.Context, s *cluster.Snapshot, v *budget.Verdict, pod *corev1.Pod) reconcile.Wait {
	ref := podRef(pod)
	record, _ := undo.ReadPod(pod)
	if record == nil {
		return e.release(ctx, v, pod)
	}
	switch surge := v.SurgeOf(pod, record); {
	case surge.Unwanted:
		wait, _ := e.tryPutBack(ctx, s, ref)
		return cmp.Or(wait, going(pod))
	case !surge.Replaced:
		return e.awaitReplacement(ctx, s, ref, surge)
	}
	e.admit(ctx, s, v, []*corev1.Pod{pod})
	return reconcile.WaitForBudget(ref, v)
}

func (e *Evictor) release(ctx context.Context, v *budget.Verdict, pod *corev1.Pod) reconcile.Wait {
	ref := podRef(pod)
	if v.Awaits(pod) != "" || v.Unseen(e.evicted) > 0 {
		return reconcile.WaitForBudget(ref, v)
	}
	if wait, ok := e.backoff.Try(ref, "taking it out of its ReplicaSet", func() error {
		e.surged.Insert(ref) // Even a request that seems to fail may land.
		return e.client.EditPod(ctx, pod, undo.Surge)
	}); !ok {
		return wait
	}
	e.log.Did(ref, "taken out of its ReplicaSet, so that a replacement starts while it still serves")
	return unreplaced(ref)
}

func unreplaced(pod report.Object) reconcile.Wait {
	return reconcile.WaitFor(pod, reconcile.Waiting, report.ReasonSurged,
		"waiting for its ReplicaSet to create a replacement").Quiet().
		WithRemedy(remedy.Kubectl("describe", "replicasets", "-n", pod.Namespace))
}

func (e *Evictor) awaitReplacement(
	ctx context.Context, s *cluster.Snapshot, pod report.Object, surge budget.Surge,
) reconcile.Wait {
	next := surge.Starting
	if next == nil {
		return unreplaced(pod)
	}
	state := reconcile.Waiting
	if surge.Sick {
		state = reconcile.Failed
	}
	cause := launcher.NotStarted(s, next, func(o cluster.Object) []corev1.Event { return e.client.Events(ctx, o) })
	return reconcile.WaitFor(pod, state, report.ReasonSurged, "it stays, since its replacement %s %s",
		next.Name, cmp.Or(cause.Text, "is not Ready")).
		WithRemedy(remedy.Kubectl("get", "events", "-n", pod.Namespace, "--field-selector",
			"involvedObject.name="+next.Name),
			remedy.Say("if it cannot run twice, leave out --surge and accept the downtime"))
}

// PutBack returns the node's surged pods to their ReplicaSets, each of which then drops
// the pod that is least ready. It returns a hold for each that is still out. Call Wait first.
func (e *Evictor) PutBack(ctx context.Context, s *cluster.Snapshot) (waits []reconcile.Wait) {
	for _, pod := range undo.SurgedPods(s, e.node) {
		e.surged.Insert(podRef(pod))
	}
	for _, ref := range slices.SortedFunc(maps.Keys(e.surged), byName) {
		if wait, ok := e.tryPutBack(ctx, s, ref); !ok {
			waits = append(waits, wait)
		}
	}
	return waits
}

func (e *Evictor) tryPutBack(ctx context.Context, s *cluster.Snapshot, ref report.Object) (reconcile.Wait, bool) {
	var edited *report.Why
	wait, ok := e.closings.Try(ref, "putting it back in its ReplicaSet", func() (err error) {
		edited, err = e.putBack(ctx, s, ref)
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
	if edited != nil {
		return e.closings.Delay(reconcile.WaitBecause(ref, reconcile.Failed, *edited)), false
	}
	if ok {
		e.surged.Delete(ref)
	}
	return wait, ok
}

// putBack goes by a fresh read. It reports an edit of someone else's that has to be left alone.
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
		err = e.client.DeletePod(ctx, pod, metav1.DeleteOptions{})
		if err == nil {
			e.log.Did(ref, "deleted, as it would have been with its ReplicaSet")
		}
	} else if err = e.client.EditPod(ctx, pod, func(pod *corev1.Pod) { record.PutBack(pod) }); err == nil {
		e.log.Did(ref, "put back in its ReplicaSet")
	}
	return nil, err
}
