package budget

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Verdict is the decision about one budget, and what follows from it right now.
type Verdict struct {
	report.Budget
	PDB *PDB
	// OpenFor is the node whose drain has the budget open, if any has.
	OpenFor string

	evaluation *evaluation
}

// EvictionOrder returns the leaving pods in the order that gets them all through: those that have been
// surged, the unready ones, those that will be replaced, and last those that will not.
func (v *Verdict) EvictionOrder() []*corev1.Pod {
	cost := func(d Departure) evictionCost {
		switch {
		case undo.Surged(v.evaluation.snapshot, d.Pod):
			return costSurged
		case !cluster.Ready(d.Pod):
			return costUnready
		}
		return d.cost()
	}
	departures := slices.Clone(v.evaluation.leaving)
	slices.SortStableFunc(departures, func(a, b Departure) int { return cmp.Compare(cost(a), cost(b)) })
	var pods []*corev1.Pod
	for _, d := range departures {
		pods = append(pods, d.Pod)
	}
	return pods
}

// EvictedButStillReady counts the budget's pods that have been evicted, but that the snapshot still shows as Ready.
func (v *Verdict) EvictedButStillReady(evicted sets.Set[types.UID]) int {
	count := 0
	for _, pod := range v.evaluation.podsThatAre(podReady) {
		if evicted.Has(pod.UID) {
			count++
		}
	}
	return count
}

// Admits reports whether the budget, as it stands, lets a pod go on top of those already evicted.
func (v *Verdict) Admits(pod *corev1.Pod, evicted sets.Set[types.UID]) bool {
	if !cluster.Ready(pod) && letsUnreadyPodsGo(v.PDB) {
		return true
	}
	// The budget's status and our own count each lag behind. Asking only when they agree saves refusals.
	e := v.evaluation
	stillCounted := v.EvictedButStillReady(evicted)
	statusAllows := StatusIsCurrent(v.PDB) && int(v.PDB.Status.DisruptionsAllowed) > stillCounted
	ownCountAllows := e.readyCount-stillCounted > e.desired
	if !statusAllows || !ownCountAllows {
		return false
	}
	return !cluster.Ready(pod) || !e.mustWaitForReplacedPods(pod)
}

// letsUnreadyPodsGo reports whether the eviction API now lets an unready pod go without using up a disruption.
func letsUnreadyPodsGo(pdb *PDB) bool {
	isMet := pdb.Status.DesiredHealthy > 0 && pdb.Status.CurrentHealthy >= pdb.Status.DesiredHealthy
	return isMet || alwaysEvictsUnhealthy(pdb)
}

// mustWaitForReplacedPods reports whether a leaving pod has no replacement, and could use up the last
// disruption while pods that do have one, in the same step of the drain, still need it.
func (e *evaluation) mustWaitForReplacedPods(pod *corev1.Pod) bool {
	enoughForAll := e.maxReady()-len(e.unreplacedPods()) > e.desired
	if enoughForAll {
		return false
	}
	i := slices.IndexFunc(e.leaving, func(d Departure) bool { return d.Pod == pod })
	own := e.leaving[i]
	if own.Replaced {
		return false
	}
	return slices.ContainsFunc(e.leaving, func(d Departure) bool { return d.Replaced && d.Order == own.Order })
}

// Covers reports whether a pod is one of the leaving pods that the budget selects.
func (v *Verdict) Covers(pod *corev1.Pod) bool {
	return pod.Namespace == v.Namespace && slices.Contains(v.Pods, pod.Name)
}

// StatusIsCurrent reports whether the disruption controller has computed a budget's status from its present spec.
func StatusIsCurrent(pdb *PDB) bool { return pdb.Status.ObservedGeneration >= pdb.Generation }

// Healthy reports whether a budget has the Ready pods that it demands.
func Healthy(pdb *PDB) bool {
	return StatusIsCurrent(pdb) && pdb.Status.CurrentHealthy >= pdb.Status.DesiredHealthy
}

// AwaitedBeforeOpening says what has to happen before the budget is opened for a pod, or returns "" if nothing has.
// The words follow "waiting for".
func (v *Verdict) AwaitedBeforeOpening(pod *corev1.Pod) string {
	e := v.evaluation
	if !cluster.Ready(pod) {
		return ""
	}
	if e.canFailOver() && !e.standbyRunsElsewhere() {
		return "a standby to run on another node"
	}
	if starting := e.startingReplacements(); starting > 0 {
		return text.Count(starting, "replacement") + " to become Ready"
	}
	return ""
}

// WhyPodsWait says why a pod under the budget cannot go right now.
func (v *Verdict) WhyPodsWait() report.Why {
	if v.Action == report.BudgetWait || v.Action == report.BudgetBlocked {
		why := v.Why
		why.Message = fmt.Sprintf("budget %s, %s", v.Name, why.Message)
		return why
	}
	why := report.Why{
		Reason:   report.ReasonBudgetShut,
		Message:  fmt.Sprintf("budget %s needs more than %s", v.Name, text.Count(v.evaluation.desired, "Ready pod")),
		Remedies: remedy.List(remedy.KubectlDescribe("pdb", v.Namespace, v.Name)),
	}
	if names := namesOf(v.evaluation.podsThatAre(podStarting)); len(names) > 0 {
		why.Message += "; starting: " + text.ShortList(names)
	}
	why.Message += v.evaluation.describeDeadNodes()
	return why
}

// ChangeToOpen returns the least change to the budget that lets one pod go, as a record that can undo it.
func (v *Verdict) ChangeToOpen(pod *corev1.Pod) *undo.Budget {
	e := v.evaluation
	record := &undo.Budget{Header: undo.For(e.drain.Node), Pod: pod.Name}
	if !cluster.Ready(pod) {
		// No threshold frees an unready pod while none is healthy.
		record.Policy = &undo.Change[*policyv1.UnhealthyPodEvictionPolicyType]{
			Original: e.pdb.Spec.UnhealthyPodEvictionPolicy,
			Ours:     new(policyv1.AlwaysAllow),
		}
		return record
	}
	// The field in use is kept where it works: an owner that applies its own
	// field again would otherwise end up with both, and be refused.
	readyAfterwards := e.readyCount - 1
	ours := undo.Threshold{MinAvailable: new(intstr.FromInt(readyAfterwards))}
	if e.pdb.Spec.MaxUnavailable != nil && e.uncountable == "" {
		ours = undo.Threshold{MaxUnavailable: new(intstr.FromInt(max(e.expected-readyAfterwards, 0)))}
	}
	record.Threshold = &undo.Change[undo.Threshold]{Original: undo.ThresholdOf(&e.pdb.Spec), Ours: ours}
	return record
}

// HasPodToSpare reports whether the budget has a Ready pod to spare, so that it will let
// one go by itself as soon as its status has caught up.
func (v *Verdict) HasPodToSpare() bool {
	return v.evaluation.uncountable == "" && v.evaluation.readyCount > v.evaluation.desired
}

// OpensRegardless reports whether the budget is to be opened, and would be whichever other nodes were in service: it
// covers nothing but a single replica, which is not to be surged.
func (v *Verdict) OpensRegardless() bool {
	isSingleReplica := v.Reason == report.ReasonSingleReplica && len(v.evaluation.pods) == 1
	return v.Action == report.BudgetRelax && isSingleReplica && !v.evaluation.drain.Surge
}

// Node returns the node whose drain the verdict is for.
func (v *Verdict) Node() string { return v.evaluation.drain.Node }

// AtOnce returns how many pods can go before one has to wait for a replacement.
func (v *Verdict) AtOnce() int { return max(v.evaluation.maxReady()-v.evaluation.desired, 1) }
