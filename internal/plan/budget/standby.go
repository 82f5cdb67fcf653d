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

// failoverGroup is the pods of a Deployment of which only the leader is ever Ready.
type failoverGroup struct {
	leader   *corev1.Pod
	standbys []*corev1.Pod
}

// findFailoverGroup recognises the budget's pods as one Ready leader and its unready standbys, or returns nil.
func (e *evaluation) findFailoverGroup() *failoverGroup {
	ready := e.podsThatAre(podReady)
	if len(ready) != 1 || len(e.workloads) != 1 {
		return nil
	}
	if w := e.workloads[0]; w.Deployment == nil || w.Replicas < 2 {
		return nil
	}
	group := &failoverGroup{leader: ready[0]}
	for _, pod := range e.pods {
		health := e.health[pod]
		if health == podReady || health == podGone {
			continue
		}
		neverStarted := health == podBroken && pod.Status.Phase != corev1.PodRunning
		if neverStarted || e.isCrashing(pod) {
			return nil
		}
		group.standbys = append(group.standbys, pod)
	}
	if !e.unreadyByDesign(group) || !isLeader(e.snapshot, group.leader) {
		return nil
	}
	return group
}

// unreadyByDesign tells standbys from the slow replicas of an ordinary Deployment that happens to elect a
// leader. Standbys have been unready for long, or their Deployment has never had all its replicas Ready.
func (e *evaluation) unreadyByDesign(group *failoverGroup) bool {
	deployment := e.workloads[0].Deployment
	longUnready := slices.ContainsFunc(group.standbys, func(pod *corev1.Pod) bool { return e.health[pod] == podBroken })
	if longUnready || e.longUnavailable(deployment) {
		return true
	}
	rollingOut := slices.ContainsFunc(group.standbys, func(pod *corev1.Pod) bool {
		ofOtherReplicaSet := cluster.ControllerUID(pod) != cluster.ControllerUID(group.leader)
		return ofOtherReplicaSet && !e.isReplacement(pod)
	})
	return !rollingOut && !rolloutCompleted(deployment)
}

// longUnavailable reports whether a Deployment lacked Ready pods well before the
// maintenance began. That evidence outlives the eviction of the standby.
func (e *evaluation) longUnavailable(d *appsv1.Deployment) bool {
	began := e.drain.Since
	if began.IsZero() {
		began = e.snapshot.Now
	}
	return slices.ContainsFunc(d.Status.Conditions, func(c appsv1.DeploymentCondition) bool {
		unavailable := c.Type == appsv1.DeploymentAvailable && c.Status == corev1.ConditionFalse
		return unavailable && began.Sub(c.LastTransitionTime.Time) > unreadyTimeout
	})
}

// rolloutCompleted reports whether a Deployment has had all its replicas available since its last
// rollout. The controller keeps this reason until the next one.
func rolloutCompleted(d *appsv1.Deployment) bool {
	return slices.ContainsFunc(d.Status.Conditions, func(c appsv1.DeploymentCondition) bool {
		return c.Type == appsv1.DeploymentProgressing && c.Reason == "NewReplicaSetAvailable"
	})
}

// isLeader reports whether a pod holds a leader-election Lease or ConfigMap.
func isLeader(s *cluster.Snapshot, pod *corev1.Pod) bool {
	namesPod := func(holderIdentity string) bool {
		name, _, _ := strings.Cut(holderIdentity, "_") // A random suffix may follow.
		return name == pod.Name
	}
	holdsLease := func(lease *coordinationv1.Lease) bool { return namesPod(ptr.Deref(lease.Spec.HolderIdentity, "")) }
	holdsConfigMap := func(cm *corev1.ConfigMap) bool {
		if election, found := cluster.LeaderElection(cm); found {
			return namesPod(election.HolderIdentity)
		}
		isPod := func(owner metav1.OwnerReference) bool { return owner.UID == pod.UID }
		return slices.ContainsFunc(cm.OwnerReferences, isPod)
	}
	return slices.ContainsFunc(s.Leases, holdsLease) || slices.ContainsFunc(s.ConfigMaps, holdsConfigMap)
}

// canFailOver reports whether the pods are a leader and standbys, and a standby runs or will run on another node.
func (e *evaluation) canFailOver() bool {
	if e.failover == nil {
		return false
	}
	lostStandbys := cluster.Filter(e.leaving, func(d Departure) bool {
		return d.Pod != e.failover.leader && !d.Replaced
	})
	wantedStandbys := e.workloads[0].Replicas - 1
	return len(lostStandbys) < wantedStandbys
}

// standbyRunsElsewhere reports whether a standby runs on another node, and so could take over now.
func (e *evaluation) standbyRunsElsewhere() bool {
	return slices.ContainsFunc(e.failover.standbys, func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName != e.drain.Node && pod.Status.Phase == corev1.PodRunning
	})
}
