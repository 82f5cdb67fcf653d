package budget

import (
	"cmp"
	"fmt"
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

const surging = "a replacement is Ready before each pod goes; no downtime"

// preferSurge takes the verdict on a budget that only an opening would get past, and surges instead if it can and may.
func (c *evaluation) preferSurge(action report.BudgetAction, why report.Why) (report.BudgetAction, report.Why) {
	obstacle := c.obstacleToSurge()
	switch {
	case obstacle == "" && c.drain.Surge:
		return report.BudgetSurge, c.why(why.Reason, surging)
	case obstacle == "" && action == report.BudgetBlocked:
		why.Remedies = remedy.Append(why.Remedies,
			remedy.Say("to start the replacement first, with no downtime").With("--surge"))
	case obstacle == "":
		// A plan that can go ahead does not depend on its command line.
		why.Remedies = remedy.Of(remedy.Say("add --surge to start the replacement first, with no downtime"))
	case c.drain.Surge:
		why.Message += "; not surged, since " + obstacle
	}
	return action, why
}

// obstacleToSurge says why the leaving pods cannot each have a second copy beside them, or returns "".
func (c *evaluation) obstacleToSurge() string {
	switch {
	case c.pair != nil:
		return "only its leader is ever Ready"
	case c.findLock() != nil:
		return "it is a safety lock"
	}
	for _, d := range c.leaving {
		if obstacle := cmp.Or(c.runsOnce(d.Pod), c.needsLabel(d.Pod)); obstacle != "" {
			return obstacle
		}
		if !d.Replaced {
			return "no other node can take it"
		}
		if obstacle := c.drain.NoRoomBeside(d.Pod); obstacle != "" && !c.freeingRoom() {
			return obstacle
		}
	}
	if c.uncountable != "" || c.potential() < c.desired {
		return "one more pod would not satisfy the budget"
	}
	return ""
}

// freeingRoom reports whether a pod that was surged earlier is ending, and so still holds the quota that the
// next needs.
func (c *evaluation) freeingRoom() bool {
	return slices.ContainsFunc(c.snapshot.PodsOn(c.drain.Node), func(pod *corev1.Pod) bool {
		return pod.Namespace == c.pdb.Namespace && cluster.Terminating(pod) && undo.Surged(c.snapshot, pod)
	})
}

// runsOnce says why two copies of a pod must not run. A rolling update that surges is its owner's consent to that.
func (c *evaluation) runsOnce(pod *corev1.Pod) string {
	w := c.snapshot.WorkloadOf(pod)
	if w == nil || w.Deployment == nil {
		return "it is no Deployment's"
	}
	strategy := w.Deployment.Spec.Strategy
	switch {
	case strategy.Type == appsv1.RecreateDeploymentStrategyType:
		return "its strategy is Recreate"
	case strategy.RollingUpdate != nil && strategy.RollingUpdate.MaxSurge != nil &&
		scaled(strategy.RollingUpdate.MaxSurge, w.Replicas) == 0:
		return "its maxSurge is 0"
	case !cluster.Ready(pod):
		return "pod " + pod.Name + " is not Ready"
	case usesHostPath(pod):
		return "it keeps data in a hostPath"
	case cluster.ToleratesCordon(pod):
		return "it tolerates the cordon, so its replacement could start on this node"
	}
	for _, volume := range pod.Spec.Volumes {
		if source := volume.PersistentVolumeClaim; source != nil &&
			!shareable(c.snapshot.Claims.Get(pod.Namespace, source.ClaimName)) {
			return "two nodes cannot mount its claim " + source.ClaimName
		}
	}
	return ""
}

func shareable(claim *corev1.PersistentVolumeClaim) bool {
	return claim != nil && !cluster.Terminating(claim) &&
		(slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany) ||
			slices.Equal(claim.Spec.AccessModes, []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany}))
}

// needsLabel says what, beside leaving its ReplicaSet, would happen to a pod that lost undo.SurgeLabel.
func (c *evaluation) needsLabel(pod *corev1.Pod) string {
	without := labels.Merge(pod.Labels, nil)
	delete(without, undo.SurgeLabel)
	if len(without) == len(pod.Labels) {
		return "it has no label " + undo.SurgeLabel
	}
	if !c.selects(c.pdb, without) {
		return "the budget selects it by " + undo.SurgeLabel
	}
	for _, service := range c.snapshot.Services.In(pod.Namespace) {
		if selector := labels.SelectorFromValidatedSet(service.Spec.Selector); selector.Matches(
			labels.Set(pod.Labels)) && !selector.Matches(without) {
			return fmt.Sprintf("Service %s selects it by %s", service.Name, undo.SurgeLabel)
		}
	}
	for _, set := range c.snapshot.ReplicaSets.In(pod.Namespace) {
		if selector, err := metav1.LabelSelectorAsSelector(set.Spec.Selector); err == nil && selector.Matches(without) {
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
	// Starting is a replacement that is not yet available, or nil. Sick is set if it is not to be counted on.
	Starting *corev1.Pod
	Sick     bool
}

// SurgeOf counts over all of the Deployment's ReplicaSets, since a rollout may begin at any time.
func (v *Verdict) SurgeOf(pod *corev1.Pod, record *undo.Pod) (surge Surge) {
	c := v.evaluation
	deployment := c.snapshot.DeploymentOf(record.Owner(c.snapshot, pod))
	if deployment == nil || ptr.Deref(deployment.Spec.Replicas, 1) == 0 {
		return Surge{Unwanted: true}
	}
	lacking := ptr.Deref(deployment.Spec.Replicas, 1)
	minReady := time.Duration(deployment.Spec.MinReadySeconds) * time.Second
	for _, other := range c.snapshot.Pods.In(pod.Namespace) {
		w := c.snapshot.WorkloadOf(other)
		switch {
		case w == nil, w.Deployment != deployment, undo.Surged(c.snapshot, other), cluster.Terminating(other),
			cluster.Finished(other):
		case cluster.Ready(other) && (minReady == 0 || c.snapshot.Now.Sub(unreadySince(other)) >= minReady):
			lacking--
		case surge.Starting == nil || surge.Sick:
			surge.Starting = other
			surge.Sick = c.assess(other) == sick
		}
	}
	surge.Replaced = lacking <= 0
	return surge
}
