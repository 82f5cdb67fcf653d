package budget

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Judge returns a verdict on each budget that selects a pod which leaves the node, sorted by name.
func (x *Index) Judge(drain *Drain) []*Verdict {
	leaving := map[*PDB][]Departure{}
	for _, d := range drain.Departures {
		if evictionIgnoresBudgets(d.Pod) {
			continue
		}
		for _, pdb := range x.BudgetsOf(d.Pod) {
			leaving[pdb] = append(leaving[pdb], d)
		}
	}
	byName := func(a, b *PDB) int { return cmp.Compare(cluster.Key(a), cluster.Key(b)) }
	var verdicts []*Verdict
	for _, pdb := range slices.SortedFunc(maps.Keys(leaving), byName) {
		verdicts = append(verdicts, x.judgeOne(drain, pdb, leaving[pdb]))
	}
	return verdicts
}

// evictionIgnoresBudgets reports whether the eviction API lets a pod go without asking any budget.
func evictionIgnoresBudgets(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodPending || cluster.Finished(pod) || cluster.Terminating(pod)
}

// judgeOne returns the verdict on one budget, given those of its pods that leave the node.
func (x *Index) judgeOne(drain *Drain, pdb *PDB, leaving []Departure) *Verdict {
	v := &Verdict{Budget: report.Budget{Namespace: pdb.Namespace, Name: pdb.Name}, PDB: pdb}
	original := pdb
	record, unreadable := undo.ReadBudget(pdb)
	if record != nil {
		// A budget that a drain has opened is judged by its earlier spec, unless someone has edited it since.
		original = pdb.DeepCopy()
		record.Close(original)
		if x.vouchedBy(record.Node, pdb) {
			v.OpenFor = record.Node
		}
	}
	v.evaluation = x.evaluate(drain, pdb, original, leaving)
	for _, d := range leaving {
		v.Pods = append(v.Pods, d.Pod.Name)
	}
	v.Action, v.Why = v.evaluation.decide()
	if unreadable != nil {
		wouldOverwriteRecord := v.Action == report.BudgetRelax
		if wouldOverwriteRecord || x.vouchedBy(unreadable.Node, pdb) {
			v.Action = report.BudgetBlocked
			v.Why = unreadable.Why("pdb", pdb)
		}
	}
	return v
}

// vouchedBy reports whether a node's own record confirms that its drain changed a budget. The record
// on the budget is not enough, since a tenant could have written that.
func (x *Index) vouchedBy(node string, pdb *PDB) bool {
	return undo.VoucherOf(x.snapshot, node).Vouches(pdb)
}

// UncountableWarnings returns a warning for each budget over a launcher that can never allow a disruption,
// because it needs a replica count and a VMI has none.
func (x *Index) UncountableWarnings(launcher *corev1.Pod) []string {
	var warnings []string
	for _, pdb := range x.BudgetsOf(launcher) {
		if needsScale(pdb) {
			warning := fmt.Sprintf("PDB %s has %s over VMs, so it never lets one be shut down: %s",
				cluster.Key(pdb), undo.ThresholdOf(&pdb.Spec), useMinAvailable)
			warnings = append(warnings, warning)
		}
	}
	return warnings
}
