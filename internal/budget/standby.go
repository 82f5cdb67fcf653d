package budget

import (
	"encoding/json"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// pair is a Deployment of which only the leader is ever Ready.
type pair struct {
	active   *corev1.Pod
	standbys []*corev1.Pod
}

func (c *census) findPair() *pair {
	active := c.with(ready)
	if len(active) != 1 || len(c.workloads) != 1 || c.workloads[0].Deployment == nil || c.workloads[0].Replicas < 2 {
		return nil
	}
	// A Deployment that has once had all its replicas Ready is no such pair: its
	// unready pod is merely slow, until time proves otherwise.
	proven := !everComplete(c.workloads[0].Deployment)
	p := &pair{active: active[0]}
	for _, pod := range c.pods {
		running := pod.Status.Phase == corev1.PodRunning
		switch h := c.health[pod]; {
		case h == ready, h == gone:
			continue
		case c.crashing(pod), h == sick && !running:
			return nil
		}
		proven = proven || running && c.longUnready(pod)
		p.standbys = append(p.standbys, pod)
	}
	if !proven || !leads(c.snapshot, p.active) {
		return nil
	}
	return p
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
		var election resourcelock.LeaderElectionRecord
		if json.Unmarshal([]byte(cm.Annotations[resourcelock.LeaderElectionRecordAnnotationKey]), &election) == nil {
			return is(election.HolderIdentity)
		}
		return slices.ContainsFunc(cm.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == pod.UID })
	})
}

// canFailOver reports whether a standby runs, or will run, on another node.
func (c *census) canFailOver() bool {
	if c.pair == nil {
		return false
	}
	stranded := 0
	for _, d := range c.leaving {
		if d.Pod != c.pair.active && !d.Replaced {
			stranded++
		}
	}
	return stranded < c.workloads[0].Replicas-1
}

// standbyRunsElsewhere reports whether the active pod has someone to hand over to now.
func (c *census) standbyRunsElsewhere() bool {
	return slices.ContainsFunc(c.pair.standbys, func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName != c.drain.Node && pod.Status.Phase == corev1.PodRunning
	})
}
