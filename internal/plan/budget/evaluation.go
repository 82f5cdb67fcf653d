package budget

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// evaluation is one budget with its pods counted, for the drain of one node.
type evaluation struct {
	*Index
	drain *Drain
	// pdb has its original spec, even while it is open.
	pdb *PDB
	// leaving are those of its pods that leave the node, and pods are all of them.
	leaving   []Departure
	pods      []*corev1.Pod
	health    map[*corev1.Pod]podHealth
	workloads []*cluster.Workload
	// failover is nil unless the pods are a leader and its standbys.
	failover *failoverGroup

	// startingCount includes the pods that a controller has yet to create.
	readyCount, startingCount int
	// expected and desired are what the budget's status calls expectedPods and desiredHealthy.
	expected, desired int
	// uncountable says why Kubernetes will never allow a disruption, if so.
	uncountable string
}

// evaluate counts a budget's pods. current is the budget in the snapshot, and original is the
// same with the spec that it had before a drain opened it.
func (x *Index) evaluate(drain *Drain, current, original *PDB, leaving []Departure) *evaluation {
	e := &evaluation{
		Index:   x,
		drain:   drain,
		pdb:     original,
		leaving: leaving,
		pods:    x.podsOf(current),
		health:  map[*corev1.Pod]podHealth{},
	}
	var toBeCreated int
	e.workloads, toBeCreated = e.findWorkloads(current)
	toBeCreated = max(toBeCreated-e.stuckOnDeadNodes(), 0)
	for _, pod := range e.pods {
		e.health[pod] = e.healthOf(pod)
	}
	e.failover = e.findFailoverGroup()
	if e.failover != nil {
		toBeCreated = 0 // A new pod would be one more standby.
		for _, pod := range e.failover.standbys {
			e.health[pod] = podStandby
		}
	}
	e.readyCount = len(e.podsThatAre(podReady))
	e.startingCount = len(e.podsThatAre(podStarting)) + toBeCreated
	e.computeDesired(current)
	return e
}

// findWorkloads returns the distinct workloads of the budget's pods, and how many more pods under the
// budget their controllers have yet to create.
func (e *evaluation) findWorkloads(pdb *PDB) (workloads []*cluster.Workload, toBeCreated int) {
	seenControllers := sets.New[types.UID]()
	for _, pod := range e.pods {
		controller := cluster.ControllerUID(pod)
		if seenControllers.Has(controller) {
			continue
		}
		w := e.snapshot.WorkloadOf(pod)
		if w == nil {
			if e.awaitsReplacement(pod) {
				toBeCreated++
			}
			continue
		}
		seenControllers.Insert(controller)
		if e.selects(pdb, w.Template.Labels) {
			toBeCreated += e.snapshot.MissingPods(w)
		}
		if !slices.ContainsFunc(workloads, func(other *cluster.Workload) bool { return other.UID == w.UID }) {
			workloads = append(workloads, w)
		}
	}
	return workloads, toBeCreated
}

// awaitsReplacement is for a pod of no known kind of workload. It reports whether the pod is
// terminating, and has a controller that has not replaced it yet.
func (e *evaluation) awaitsReplacement(pod *corev1.Pod) bool {
	controller := cluster.ControllerUID(pod)
	if controller == "" || !cluster.Terminating(pod) {
		return false
	}
	if cluster.IsLauncher(pod) {
		return false // Restarts are counted from their records.
	}
	replacesIt := func(other *corev1.Pod) bool {
		starting := !cluster.Terminating(other) && !cluster.Ready(other)
		return starting && pod.CreationTimestamp.Before(&other.CreationTimestamp)
	}
	return !slices.ContainsFunc(e.snapshot.PodsOf(controller), replacesIt)
}

// computeDesired sets e.expected, e.desired and e.uncountable. It repeats the disruption controller's
// arithmetic, whose own result may be stale or be that of an opened spec.
func (e *evaluation) computeDesired(current *PDB) {
	spec := &e.pdb.Spec
	if !needsScale(e.pdb) {
		e.expected = len(e.pods)
		e.desired = spec.MinAvailable.IntValue()
		return
	}
	e.expected = e.expectedPods(current)
	if e.expected == 0 {
		e.uncountable = "Kubernetes cannot work that out for pods whose owner has no replica count, " +
			"and allows no disruption"
	}
	switch {
	case spec.MinAvailable != nil:
		e.desired = scaled(spec.MinAvailable, e.expected)
	case spec.MaxUnavailable != nil:
		e.desired = max(e.expected-scaled(spec.MaxUnavailable, e.expected), 0)
	default:
		e.uncountable = "Kubernetes allows no disruption under such a budget"
	}
}

// needsScale reports whether Kubernetes needs the owners' replica counts to evaluate a budget. It
// does for all but a whole number as minAvailable.
func needsScale(pdb *PDB) bool {
	return pdb.Spec.MinAvailable == nil || pdb.Spec.MinAvailable.Type != intstr.Int
}

// scaled resolves a number, or a percentage of a total, rounding up.
func scaled(value *intstr.IntOrString, total int) int {
	const roundUp = true
	n, _ := intstr.GetScaledValueFromIntOrPercent(value, total, roundUp) // The server has validated it.
	return n
}

// expectedPods returns the sum of the replicas that the pods' owners want, or 0 if Kubernetes cannot work that out.
func (e *evaluation) expectedPods(current *PDB) int {
	expected := 0
	for _, w := range e.workloads {
		expected += w.Replicas
	}
	for _, pod := range e.pods {
		owner := metav1.GetControllerOfNoCopy(pod)
		if owner == nil || e.snapshot.WorkloadOf(pod) != nil {
			continue
		}
		// Only the disruption controller knows the scale of this kind of owner.
		hasNoScale := slices.Contains([]string{"DaemonSet", "Job", string(cluster.KindVMI)}, owner.Kind)
		if hasNoScale || !statusHasScale(current) {
			return 0
		}
		expected = int(current.Status.ExpectedPods)
	}
	return expected
}

// statusHasScale reports whether a budget's expectedPods is the sum of its owners' replicas. It is not if
// the controller failed to find them, or did not look because the budget is open with a whole minAvailable.
func statusHasScale(pdb *PDB) bool {
	allowed := meta.FindStatusCondition(pdb.Status.Conditions, policyv1.DisruptionAllowedCondition)
	syncFailed := allowed != nil && allowed.Reason == policyv1.SyncFailedReason
	return needsScale(pdb) && !syncFailed
}

// canPass reports whether, in time, the budget lets every leaving pod go.
func (e *evaluation) canPass() bool {
	departures := e.healthyDepartures()
	onlyUnreadyLeave := !slices.ContainsFunc(departures, func(d Departure) bool { return e.health[d.Pod] == podReady })
	if onlyUnreadyLeave && alwaysEvictsUnhealthy(e.pdb) {
		return true
	}
	if e.uncountable != "" {
		return false
	}
	maxReady := e.maxReady()
	// Evicting an unready pod uses up no disruption. It only needs the budget to be met.
	metWithoutThem := e.desired > 0 && maxReady-len(departures) >= e.desired
	if onlyUnreadyLeave && metWithoutThem {
		return true
	}
	return maxReady-e.countGoneBeforeLastEviction(departures) > e.desired
}

// healthyDepartures returns the leaving pods that are Ready or starting, which are those that the budget would miss.
func (e *evaluation) healthyDepartures() []Departure {
	return cluster.Filter(e.leaving, func(d Departure) bool { return e.isReadyOrStarting(d.Pod) })
}

// countGoneBeforeLastEviction returns how many of the budget's pods are gone for good, from this node and from
// the run's others, by the time that the last of some departures asks to go.
func (e *evaluation) countGoneBeforeLastEviction(departures []Departure) int {
	if len(departures) == 0 {
		return 0
	}
	last := slices.MaxFunc(departures, compareDepartures)
	count := 0
	for _, d := range departures {
		if !d.Replaced && d != last {
			count++
		}
	}
	for _, pod := range e.pods {
		if e.drain.losesBefore(pod, last) && e.isReadyOrStarting(pod) {
			count++
		}
	}
	return count
}

// unreplacedPods names the budget's pods that leave any node of the run, and that nothing will replace.
func (e *evaluation) unreplacedPods() []string {
	var names []string
	for _, d := range e.leaving {
		if !d.Replaced {
			names = append(names, d.Pod.Name)
		}
	}
	for _, pod := range e.pods {
		if _, lost := e.drain.lostAt(pod); lost && e.isReadyOrStarting(pod) {
			names = append(names, pod.Name)
		}
	}
	return names
}

// maxReady returns how many pods will be Ready once all those that are starting or restarting are.
func (e *evaluation) maxReady() int { return e.readyCount + e.startingCount + e.restartingVMs() }

// restartingVMs counts the VMs under the budget that are restarting, and that have no new pod yet.
func (e *evaluation) restartingVMs() int {
	count := 0
	for _, vm := range e.drain.Restarting {
		if vm.Namespace != e.pdb.Namespace || vm.Spec.Template == nil {
			continue
		}
		if e.selects(e.pdb, vm.Spec.Template.ObjectMeta.Labels) {
			count++
		}
	}
	return count
}

// alwaysEvictsUnhealthy reports whether a budget lets an unready pod go whatever its counts.
func alwaysEvictsUnhealthy(pdb *PDB) bool {
	return ptr.Deref(pdb.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow
}
