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

// Queue returns the leaving pods in the order that gets them all through:
// a surged one has begun, unready ones cost nothing, and one with no replacement costs for good.
func (v *Verdict) Queue() []*corev1.Pod {
	cost := func(d Departure) int {
		switch {
		case undo.Surged(v.evaluation.snapshot, d.Pod):
			return -2
		case !cluster.Ready(d.Pod):
			return -1
		}
		return d.cost()
	}
	var pods []*corev1.Pod
	for _, d := range slices.SortedStableFunc(slices.Values(v.evaluation.leaving), func(a, b Departure) int {
		return cmp.Compare(cost(a), cost(b))
	}) {
		pods = append(pods, d.Pod)
	}
	return pods
}

// Covers reports whether a pod is one of those that leave past the budget.
func (v *Verdict) Covers(pod *corev1.Pod) bool {
	return pod.Namespace == v.Namespace && slices.Contains(v.Pods, pod.Name)
}

// Unseen counts the budget's pods that have been told to go, but that the
// snapshot still shows as Ready.
func (v *Verdict) Unseen(told sets.Set[types.UID]) int {
	return len(cluster.Filter(v.evaluation.with(ready), func(pod *corev1.Pod) bool { return told.Has(pod.UID) }))
}

// Admits reports whether the budget, as it stands, lets a pod go on top of those told to go.
func (v *Verdict) Admits(pod *corev1.Pod, told sets.Set[types.UID]) bool {
	status := &v.PDB.Status
	c := v.evaluation
	unseen := v.Unseen(told)
	if !cluster.Ready(pod) &&
		(alwaysAllows(v.PDB) || status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy) {
		return true
	}
	// Both counts lag, each in its own way. Asking only when they agree saves refusals.
	return Counted(v.PDB) && int(status.DisruptionsAllowed) > unseen && c.ready-unseen > c.desired &&
		(!cluster.Ready(pod) || v.mayStrand(pod))
}

// mayStrand keeps a pod with no replacement from taking the turn of one that has.
func (v *Verdict) mayStrand(pod *corev1.Pod) bool {
	c := v.evaluation
	leaving := v.evaluation.leaving
	if c.potential()-len(c.stranded()) > c.desired {
		return true
	}
	i := slices.IndexFunc(leaving, func(d Departure) bool { return d.Pod == pod })
	return leaving[i].Replaced || !slices.ContainsFunc(leaving, func(d Departure) bool {
		return d.Replaced && d.Turn == leaving[i].Turn
	})
}

// Counted reports whether a budget's status is that of its present spec.
func Counted(pdb *PDB) bool { return pdb.Status.ObservedGeneration >= pdb.Generation }

// Healthy reports whether a budget has the Ready pods that it demands.
func Healthy(pdb *PDB) bool {
	return Counted(pdb) && pdb.Status.CurrentHealthy >= pdb.Status.DesiredHealthy
}

// Awaits says what has to happen before a budget is opened for a pod, or "" if nothing has.
func (v *Verdict) Awaits(pod *corev1.Pod) string {
	c := v.evaluation
	switch {
	case !cluster.Ready(pod):
	case c.canFailOver() && !c.standbyRunsElsewhere():
		return "a standby to run on another node"
	case c.replacements() > 0:
		return text.Count(c.replacements(), "replacement") + " to become Ready"
	}
	return ""
}

// Standing says why a pod under the budget cannot go right now.
func (v *Verdict) Standing() report.Why {
	if v.Action == report.BudgetWait || v.Action == report.BudgetBlocked {
		why := v.Why
		why.Message = fmt.Sprintf("budget %s, %s", v.Name, why.Message)
		return why
	}
	why := report.Why{
		Reason:   report.ReasonBudgetShut,
		Message:  fmt.Sprintf("budget %s needs more than %s", v.Name, text.Count(v.evaluation.desired, "Ready pod")),
		Remedies: remedy.Of(remedy.Describe("pdb", v.Namespace, v.Name)),
	}
	if names := namesOf(v.evaluation.with(starting)); len(names) > 0 {
		why.Message += "; starting: " + text.Some(names)
	}
	why.Message += v.evaluation.describeDeadNodes()
	return why
}

// Opening returns the least change that lets one pod go.
func (v *Verdict) Opening(pod *corev1.Pod) *undo.Budget {
	c := v.evaluation
	record := &undo.Budget{Header: undo.For(c.drain.Node), Pod: pod.Name}
	if !cluster.Ready(pod) {
		// No threshold frees an unready pod while none is healthy.
		record.Policy = &undo.Change[*policyv1.UnhealthyPodEvictionPolicyType]{
			Original: c.pdb.Spec.UnhealthyPodEvictionPolicy, Ours: new(policyv1.AlwaysAllow),
		}
		return record
	}
	// The field in use is kept where it works: an owner that applies its own
	// field again would otherwise end up with both, and be refused.
	ours := undo.Threshold{MinAvailable: new(intstr.FromInt(c.ready - 1))}
	if c.pdb.Spec.MaxUnavailable != nil && c.uncountable == "" {
		ours = undo.Threshold{MaxUnavailable: new(intstr.FromInt(max(c.expected-(c.ready-1), 0)))}
	}
	record.Threshold = &undo.Change[undo.Threshold]{Original: undo.ThresholdOf(&c.pdb.Spec), Ours: ours}
	return record
}

// Spare reports whether the budget has a Ready pod to spare, so that it will let
// one go by itself as soon as its status has caught up.
func (v *Verdict) Spare() bool {
	return v.evaluation.uncountable == "" && v.evaluation.ready > v.evaluation.desired
}

// Node returns the node whose drain the verdict is for.
func (v *Verdict) Node() string { return v.evaluation.drain.Node }

// AtOnce returns how many pods can go before one has to wait for a replacement.
func (v *Verdict) AtOnce() int { return max(v.evaluation.potential()-v.evaluation.desired, 1) }
