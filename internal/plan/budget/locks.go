package budget

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// safetyLock is a budget that something keeps from allowing disruptions on purpose, to protect data or a quorum.
type safetyLock struct {
	// holder completes "a safety lock held by".
	holder string
	// opensWhen completes "it opens when".
	opensWhen string
	// matchers recognise a known lock. One match is enough.
	matchers []matcher
	// perNode locks guard one pod each by design, so it means nothing if that pod is alone.
	perNode bool
	// peerLabel is the label that the instances share, where one budget covers only some of them.
	peerLabel string
}

// findLock recognises the budget as a safety lock: a known one, one that selects a leader, or one that an
// operator keeps over pods with state. It returns nil if the budget is none of those.
func (e *evaluation) findLock() *safetyLock {
	if isKubeVirtComponent(e.pdb) {
		return nil
	}
	for _, lock := range e.knownLocks() {
		if slices.ContainsFunc(lock.matchers, func(matches matcher) bool { return matches(e) }) {
			return &lock
		}
	}
	if key := e.leaderLabelKey(); key != "" {
		return &safetyLock{
			holder:    "whatever sets the label " + key,
			opensWhen: "the role has moved to a pod on another node",
		}
	}
	for _, owner := range e.pdb.OwnerReferences {
		if isCustomResource(owner) && !e.isStateless() {
			return &safetyLock{
				holder:    "the operator of " + owner.Kind + " " + owner.Name,
				opensWhen: "that operator finds it safe",
			}
		}
	}
	return nil
}

// isKubeVirtComponent reports whether a budget is one of virt-operator's, which it labels with their own names.
func isKubeVirtComponent(pdb *PDB) bool { return pdb.Labels[virtv1.AppLabel] == pdb.Name }

// isCustomResource reports whether an owner's API group is none of Kubernetes' own.
func isCustomResource(owner metav1.OwnerReference) bool {
	group := apiGroupOf(owner)
	return strings.Contains(group, ".") && !strings.HasSuffix(group, ".k8s.io")
}

// isStateless reports whether the budget covers only Deployments' pods with no PVC.
func (e *evaluation) isStateless() bool {
	for _, pod := range e.pods {
		w := e.snapshot.WorkloadOf(pod)
		ofDeployment := w != nil && w.Deployment != nil
		if !ofDeployment || len(cluster.ClaimsOf(pod)) > 0 {
			return false
		}
	}
	return true
}

// leaderLabelKey returns the key of the label by which the budget selects a leader or primary, or "".
func (e *evaluation) leaderLabelKey() string {
	selector := e.pdb.Spec.Selector
	for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
		if selectsLeader(key, selector.MatchLabels[key]) {
			return key
		}
	}
	for _, r := range selector.MatchExpressions {
		demandsLabel := r.Operator == metav1.LabelSelectorOpIn || r.Operator == metav1.LabelSelectorOpExists
		if demandsLabel && selectsLeader(r.Key, r.Values...) {
			return r.Key
		}
	}
	return ""
}

// selectsLeader reports whether a requirement on a label picks a leader: either by its value, as in
// role=primary, or by its key, as in example.com/is-leader=true. No values means that any will do.
func selectsLeader(key string, values ...string) bool {
	if slices.ContainsFunc(values, meansLeader) {
		return true
	}
	words := strings.FieldsFunc(key, func(r rune) bool { return strings.ContainsRune("/.-_", r) })
	keyMeansLeader := len(words) > 0 && meansLeader(words[len(words)-1])
	acceptsTrue := len(values) == 0 || slices.Contains(values, "true")
	return keyMeansLeader && acceptsTrue
}

func meansLeader(word string) bool {
	return slices.Contains([]string{"primary", "master", "leader"}, strings.ToLower(word))
}

// isOnlyInstance reports whether a lock covers one pod, which has no peer that could take over. A peer
// has the same controller, or all the labels that the budget selects but the leader's.
func (e *evaluation) isOnlyInstance() bool {
	wantsMoreReplicas := len(e.workloads) == 1 && e.workloads[0].Replicas > 1
	if len(e.pods) != 1 || wantsMoreReplicas {
		return false
	}
	pod := e.pods[0]
	peerLabels := labels.Set{}
	if key := e.leaderLabelKey(); key != "" {
		maps.Copy(peerLabels, e.pdb.Spec.Selector.MatchLabels)
		delete(peerLabels, key)
	}
	peers := e.snapshot.PodsOf(cluster.ControllerUID(pod))
	if len(peerLabels) > 0 {
		peers = append(peers, e.podsLabelled(pod.Namespace, peerLabels)...)
	}
	return !slices.ContainsFunc(peers, func(other *corev1.Pod) bool {
		isOther := other != pod && other.Namespace == pod.Namespace
		return isOther && !cluster.Finished(other)
	})
}

// instancesOf returns the pods whose health decides whether a lock opens: the budget's own, or the
// leaving pod's peers if the lock has a label for them.
func (e *evaluation) instancesOf(lock *safetyLock) []*corev1.Pod {
	leaving := e.leaving[0].Pod
	group := leaving.Labels[lock.peerLabel]
	if group == "" {
		return e.pods
	}
	inGroup := e.podsLabelled(e.pdb.Namespace, labels.Set{lock.peerLabel: group})
	return cluster.Filter(inGroup, func(pod *corev1.Pod) bool {
		return cluster.ControllerUID(pod) == cluster.ControllerUID(leaving)
	})
}

// brokenElsewhere names the broken pods, on other nodes, that keep a lock from opening and that this run
// will not mend. OSDs are judged by their failure domains instead.
func (e *evaluation) brokenElsewhere(lock *safetyLock) []string {
	var names []string
	for _, pod := range e.instancesOf(lock) {
		if e.healthOf(pod) != podBroken || isOSD(pod) {
			continue
		}
		node := pod.Spec.NodeName
		dueToThisRun := node == e.drain.Node || e.isReplacement(pod) || slices.Contains(e.drain.RestoredFirst, node)
		if !dueToThisRun {
			names = append(names, pod.Name)
		}
	}
	return names
}

// wouldDeadlock reports whether the drain would deadlock on a safety lock. Some operators allow an eviction only
// while all the members are up, so a member that is evicted and never replaced blocks the next. That is certain only
// of an operator that we know.
func (e *evaluation) wouldDeadlock(lock *safetyLock) bool {
	isKnown := len(lock.matchers) > 0
	needsAllMembers := isKnown && !lock.perNode && e.leaderLabelKey() == ""
	return needsAllMembers && e.countGoneBeforeLastEviction(e.healthyDepartures()) > 0
}

// lostWithOtherNodes names the budget's pods that leave the run's other nodes for good before the
// last of this node's goes. OSDs of one failure domain do not count, since Rook lets them go together.
func (e *evaluation) lostWithOtherNodes() []string {
	if isOSD(e.leaving[0].Pod) {
		nodesOut := slices.Concat(e.drain.Out, e.drain.StillOut)
		if e.mayShareFailureDomain(e.pdb.Namespace, nodesOut...) {
			return nil
		}
	}
	last := slices.MaxFunc(e.leaving, compareDepartures)
	lost := cluster.Filter(e.pods, func(pod *corev1.Pod) bool { return e.drain.losesBefore(pod, last) })
	return namesOf(lost)
}
