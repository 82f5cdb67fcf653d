package budget

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// pair is a Deployment of which only the leader is ever Ready.
type pair struct {
	active   *corev1.Pod
	standbys []*corev1.Pod
}

func (c *evaluation) findPair() *pair {
	active := c.with(ready)
	if len(active) != 1 || len(c.workloads) != 1 || c.workloads[0].Deployment == nil || c.workloads[0].Replicas < 2 {
		return nil
	}
	p := &pair{active: active[0]}
	for _, pod := range c.pods {
		h := c.health[pod]
		switch {
		case h == ready, h == gone:
			continue
		case c.crashing(pod), h == sick && pod.Status.Phase != corev1.PodRunning:
			return nil
		}
		p.standbys = append(p.standbys, pod)
	}
	if !c.unreadyByDesign(p) || !leads(c.snapshot, p.active) {
		return nil
	}
	return p
}

// unreadyByDesign tells standbys from the slow replicas of an ordinary Deployment
// that happens to elect a leader.
func (c *evaluation) unreadyByDesign(p *pair) bool {
	deployment := c.workloads[0].Deployment
	if slices.ContainsFunc(p.standbys, func(pod *corev1.Pod) bool { return c.health[pod] == sick }) ||
		c.longUnavailable(deployment) {
		return true
	}
	rollingOut := slices.ContainsFunc(p.standbys, func(pod *corev1.Pod) bool {
		return cluster.ControllerUID(pod) != cluster.ControllerUID(p.active) && !c.isReplacement(pod)
	})
	return !rollingOut && !everComplete(deployment)
}

// longUnavailable reports whether a Deployment lacked Ready pods well before the
// maintenance began. That evidence outlives the eviction of the standby.
func (c *evaluation) longUnavailable(d *appsv1.Deployment) bool {
	began := c.drain.Since
	if began.IsZero() {
		began = c.snapshot.Now
	}
	return slices.ContainsFunc(d.Status.Conditions, func(condition appsv1.DeploymentCondition) bool {
		return condition.Type == appsv1.DeploymentAvailable && condition.Status == corev1.ConditionFalse &&
			began.Sub(condition.LastTransitionTime.Time) > patience
	})
}

// everComplete relies on the controller keeping this reason until the next rollout.
func everComplete(d *appsv1.Deployment) bool {
	return slices.ContainsFunc(d.Status.Conditions, func(c appsv1.DeploymentCondition) bool {
		return c.Type == appsv1.DeploymentProgressing && c.Reason == "NewReplicaSetAvailable"
	})
}

// leads reports whether a pod holds a leader-election Lease or ConfigMap.
func leads(s *cluster.Snapshot, pod *corev1.Pod) bool {
	is := func(holder string) bool {
		name, _, _ := strings.Cut(holder, "_")
		return name == pod.Name
	}
	return slices.ContainsFunc(s.Leases, func(lease *coordinationv1.Lease) bool {
		return is(ptr.Deref(lease.Spec.HolderIdentity, ""))
	}) || slices.ContainsFunc(s.ConfigMaps, func(cm *corev1.ConfigMap) bool {
		if election, found := cluster.Election(cm); found {
			return is(election.HolderIdentity)
		}
		return slices.ContainsFunc(cm.OwnerReferences, func(owner metav1.OwnerReference) bool {
			return owner.UID == pod.UID
		})
	})
}

// canFailOver reports whether a standby runs, or will run, on another node.
func (c *evaluation) canFailOver() bool {
	if c.pair == nil {
		return false
	}
	stranded := cluster.Filter(c.leaving, func(d Departure) bool { return d.Pod != c.pair.active && !d.Replaced })
	return len(stranded) < c.workloads[0].Replicas-1
}

// standbyRunsElsewhere reports whether the active pod has someone to hand over to now.
func (c *evaluation) standbyRunsElsewhere() bool {
	return slices.ContainsFunc(c.pair.standbys, func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName != c.drain.Node && pod.Status.Phase == corev1.PodRunning
	})
}
