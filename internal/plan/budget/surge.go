package budget

import (
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const surgeMessage = "a replacement is Ready before each pod goes; no downtime"

// preferSurge takes the decision on a budget that would have to be opened, and surges instead if that is
// possible and --surge allows it. Otherwise it keeps the decision, and suggests --surge or says why that is no help.
func (e *evaluation) preferSurge(action report.BudgetAction, why report.Why) (report.BudgetAction, report.Why) {
	if obstacle := e.whyCannotSurge(); obstacle != "" {
		if e.drain.Surge {
			why.Message += "; not surged, since " + obstacle
		}
		return action, why
	}
	if e.drain.Surge {
		return report.BudgetSurge, e.why(why.Reason, surgeMessage)
	}
	if action == report.BudgetBlocked {
		addSurge := remedy.Advise("to start the replacement first, with no downtime").WithFlags("--surge")
		why.Remedies = remedy.Append(why.Remedies, addSurge)
	} else {
		// A plan that can go ahead does not depend on its command line, so the flag is given in words.
		why.Remedies = remedy.List(remedy.Advise("add --surge to start the replacement first, with no downtime"))
	}
	return action, why
}

// whyCannotSurge says why the leaving pods cannot each have a replacement started first, or returns "".
func (e *evaluation) whyCannotSurge() string {
	if e.failover != nil {
		return "only its leader is ever Ready"
	}
	if e.findLock() != nil {
		return "it is a safety lock"
	}
	for _, d := range e.leaving {
		if obstacle := e.whyNoSecondCopy(d.Pod); obstacle != "" {
			return obstacle
		}
		if obstacle := e.whyLabelMustStay(d.Pod); obstacle != "" {
			return obstacle
		}
		if !d.Replaced {
			return "no other node can take it"
		}
		if obstacle := e.drain.WhyNoRoomToSurge(d.Pod); obstacle != "" && !e.surgedPodIsTerminating() {
			return obstacle
		}
	}
	if e.uncountable != "" || e.maxReady() < e.desired {
		return "one more pod would not satisfy the budget"
	}
	return ""
}

// surgedPodIsTerminating reports whether a pod of the budget's namespace that was surged earlier is still
// ending on the node. The quota that it holds will soon be free for the next.
func (e *evaluation) surgedPodIsTerminating() bool {
	return slices.ContainsFunc(e.snapshot.PodsOn(e.drain.Node), func(pod *corev1.Pod) bool {
		if pod.Namespace != e.pdb.Namespace {
			return false
		}
		return cluster.Terminating(pod) && undo.Surged(e.snapshot, pod)
	})
}

// whyNoSecondCopy says why two copies of a pod must not run at once, or returns "". A Deployment whose
// rolling updates surge shows that its owner accepts two.
func (e *evaluation) whyNoSecondCopy(pod *corev1.Pod) string {
	w := e.snapshot.WorkloadOf(pod)
	if w == nil || w.Deployment == nil {
		return "it is no Deployment's"
	}
	strategy := w.Deployment.Spec.Strategy
	hasMaxSurge := strategy.RollingUpdate != nil && strategy.RollingUpdate.MaxSurge != nil
	switch {
	case strategy.Type == appsv1.RecreateDeploymentStrategyType:
		return "its strategy is Recreate"
	case hasMaxSurge && scaled(strategy.RollingUpdate.MaxSurge, w.Replicas) == 0:
		return "its maxSurge is 0"
	case !cluster.Ready(pod):
		return "pod " + pod.Name + " is not Ready"
	case usesHostPath(pod):
		return "it keeps data in a hostPath"
	case cluster.ToleratesCordon(pod):
		return "it tolerates the cordon, so its replacement could start on this node"
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim == nil {
			continue
		}
		name := volume.PersistentVolumeClaim.ClaimName
		if !mountableByTwoNodes(e.snapshot.Claims.Get(pod.Namespace, name)) {
			return "two nodes cannot mount its claim " + name
		}
	}
	return ""
}

// mountableByTwoNodes reports whether a claim, which may be nil, is ReadWriteMany or only ReadOnlyMany,
// and is not being deleted.
func mountableByTwoNodes(claim *corev1.PersistentVolumeClaim) bool {
	if claim == nil || cluster.Terminating(claim) {
		return false
	}
	modes := claim.Spec.AccessModes
	onlyReadOnlyMany := len(modes) == 1 && modes[0] == corev1.ReadOnlyMany
	return onlyReadOnlyMany || slices.Contains(modes, corev1.ReadWriteMany)
}

// whyLabelMustStay says why a pod cannot be surged by removing undo.SurgeLabel, or returns "". That must
// take the pod out of its ReplicaSet, but leave it under its budget and in its Services.
func (e *evaluation) whyLabelMustStay(pod *corev1.Pod) string {
	if _, found := pod.Labels[undo.SurgeLabel]; !found {
		return "it has no label " + undo.SurgeLabel
	}
	before := labels.Set(pod.Labels)
	after := maps.Clone(before)
	delete(after, undo.SurgeLabel)
	if !e.selects(e.pdb, after) {
		return "the budget selects it by " + undo.SurgeLabel
	}
	for _, service := range e.servicesThatMaySelect(pod) {
		selector := labels.SelectorFromValidatedSet(service.Spec.Selector)
		if selector.Matches(before) && !selector.Matches(after) {
			return fmt.Sprintf("Service %s selects it by %s", service.Name, undo.SurgeLabel)
		}
	}
	surged := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Labels: after}}
	for _, set := range e.replicaSetsThatMaySelect(surged) {
		selector, err := metav1.LabelSelectorAsSelector(set.Spec.Selector)
		if err == nil && selector.Matches(after) {
			return "ReplicaSet " + set.Name + " would keep or adopt it"
		}
	}
	return ""
}

// Surge is how things stand with a pod that has been taken out of its ReplicaSet.
type Surge struct {
	// Unwanted is set if its Deployment is gone, or has been scaled to nothing.
	Unwanted bool
	// Replaced is set once the Deployment has all its replicas without it.
	Replaced bool
	// Starting is a replacement that is not yet available, or nil. A healthy one is preferred.
	Starting *corev1.Pod
	// Broken is set if that replacement crashes, fits no node, or has been unready for long.
	Broken bool
}

// SurgeOf says how far the replacement of a surged pod has got. It counts the pods of all the
// Deployment's ReplicaSets, since a rollout may begin at any time.
func (v *Verdict) SurgeOf(pod *corev1.Pod, record *undo.Pod) Surge {
	e := v.evaluation
	deployment := e.snapshot.DeploymentOf(record.Owner(e.snapshot, pod))
	if deployment == nil || ptr.Deref(deployment.Spec.Replicas, 1) == 0 {
		return Surge{Unwanted: true}
	}
	var surge Surge
	var available int32
	for _, replica := range e.activePodsOf(deployment) {
		switch {
		case e.isAvailable(replica, deployment):
			available++
		case surge.Starting == nil || surge.Broken:
			surge.Starting = replica
			surge.Broken = e.healthOf(replica) == podBroken
		}
	}
	surge.Replaced = available >= ptr.Deref(deployment.Spec.Replicas, 1)
	return surge
}

// activePodsOf returns a Deployment's pods, but for those that are surged, terminating or finished.
func (x *Index) activePodsOf(deployment *appsv1.Deployment) []*corev1.Pod {
	return cluster.Filter(x.snapshot.Pods.In(deployment.Namespace), func(pod *corev1.Pod) bool {
		if w := x.snapshot.WorkloadOf(pod); w == nil || w.Deployment != deployment {
			return false
		}
		ending := cluster.Terminating(pod) || cluster.Finished(pod)
		return !ending && !undo.Surged(x.snapshot, pod)
	})
}

// isAvailable reports whether a pod has been Ready for its Deployment's minReadySeconds.
func (x *Index) isAvailable(pod *corev1.Pod, deployment *appsv1.Deployment) bool {
	if !cluster.Ready(pod) {
		return false
	}
	minReady := time.Duration(deployment.Spec.MinReadySeconds) * time.Second
	return minReady == 0 || x.snapshot.Now.Sub(readinessChangedAt(pod)) >= minReady
}
