package plan

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Disruption orders what can be done to a VM or a budget. To approve one is to approve those below it.
type Disruption int

const (
	disruptionNone Disruption = iota
	// disruptionBrief is a restart, or the opening of a budget.
	disruptionBrief
	// disruptionStop is a stop until the restore.
	disruptionStop
	// disruptionDiscard is a stop for good.
	disruptionDiscard
)

// DisruptionOf returns what a verdict does to its VM. It is zero if the drain does not shut the VM down.
func DisruptionOf(vm *report.VM) Disruption {
	switch {
	case vm.Action == report.VMRestart:
		return disruptionBrief
	case vm.Action != report.VMStop:
		return disruptionNone
	case vm.Reason == report.ReasonShuttingDown: // That is its owner's doing.
		return disruptionNone
	case vm.Reason == report.ReasonNotRestartable:
		return disruptionDiscard
	}
	return disruptionStop
}

// approval has the most that an approved plan does to each VM and budget, on whichever node, since a VM may have
// moved. A nil approval allows anything.
type approval map[report.Object]Disruption

// newApproval reads an approved plan, which is nil if there is none.
func newApproval(r *report.Report) approval {
	if r == nil {
		return nil
	}
	a := approval{}
	for _, n := range r.Nodes {
		for _, vm := range n.VMs {
			a[vm.Ref()] = max(a[vm.Ref()], DisruptionOf(&vm))
		}
		for _, b := range n.Budgets {
			if b.Action == report.BudgetRelax {
				a[b.Ref()] = disruptionBrief
			}
		}
	}
	return a
}

// covers reports whether an object may suffer a disruption.
func (a approval) covers(object report.Object, d Disruption) bool { return a == nil || a[object] >= d }

// blockShutdowns blocks the VMs whose shutdown goes beyond the approved plan.
func (a approval) blockShutdowns(vms []*VM) {
	for _, vm := range vms {
		if !vm.ShutsDown() || a.covers(vm.Ref(), DisruptionOf(&vm.VM)) {
			continue
		}
		approved := "does not shut it down"
		switch a[vm.Ref()] {
		case disruptionBrief:
			approved = "only restarts it"
		case disruptionStop:
			approved = "brings it back"
		}
		vm.decide(report.VMBlocked, report.ReasonNotApproved, "the approved plan %s, but now it would %s: %s",
			approved, vm.Action, vm.Message)
		vm.Target = ""
		vm.Remedies = remedy.List(newApprovalRemedy())
	}
}

// blockBudgets blocks the budgets that would be opened, and that the approved plan does not open.
func (a approval) blockBudgets(verdicts []*budget.Verdict) {
	for _, v := range verdicts {
		if v.Action == report.BudgetRelax && !a.covers(v.Ref(), disruptionBrief) {
			v.Action = report.BudgetBlocked
			v.Why = report.Why{
				Reason:   report.ReasonNotApproved,
				Message:  "the approved plan does not open it, but now it would be opened: " + v.Message,
				Remedies: remedy.Append(v.Remedies, newApprovalRemedy()),
			}
		}
	}
}

func newApprovalRemedy() remedy.Remedy { return remedy.Advise("have a new plan approved") }

// CheckApprovable fails for a report that cannot be approved.
func CheckApprovable(r *report.Report) error {
	isRestorePlan := r.Result == report.Restored && r.DryRun
	switch {
	case r.Result == report.Error || len(r.Nodes) == 0:
		return errors.New("it is the report of an error, and no plan")
	case r.Command == report.CommandRestore || isRestorePlan:
		return errors.New("it is about a restore, and no plan of a drain")
	case r.Command == report.CommandRecover:
		return errors.New("it is about a recovery, and no plan of a drain")
	case r.Command == report.CommandShutdown:
		return errors.New("it is about a shutdown, and no plan of a drain")
	case !r.DryRun:
		return errors.New("it is the report of a run, and no plan; save one with --dry-run -o json")
	}
	return nil
}

// checkApprovedNodes returns an error if the approved plan leaves out any of some nodes, and one for each of them on
// which --disable-eviction would get past a budget that the plan respects.
func (o *Options) checkApprovedNodes(nodes []string) []error {
	var errs []error
	var approved []string
	for _, n := range o.Approved.Nodes {
		approved = append(approved, n.Name)
		if !o.DisableEviction || !slices.Contains(nodes, n.Name) {
			continue
		}
		if pdb := closedBudgetOverPods(n); pdb != "" {
			const format = "--disable-eviction would delete pods past PDB %s, which the approved plan does not open"
			errs = append(errs, fmt.Errorf(format, pdb))
		}
	}
	others := cluster.Filter(nodes, func(name string) bool { return !slices.Contains(approved, name) })
	if len(others) > 0 {
		err := fmt.Errorf("the approved plan is for %s, and not for %s",
			text.ShortList(approved), text.ShortList(others))
		errs = append(errs, err)
	}
	return errs
}

// closedBudgetOverPods names a budget that a node's plan does not open, and that covers one of its ordinary pods. It
// returns "" if there is none.
func closedBudgetOverPods(n report.Node) string {
	for _, b := range n.Budgets {
		covers := func(pod report.Pod) bool { return pod.Namespace == b.Namespace && slices.Contains(b.Pods, pod.Name) }
		if b.Action != report.BudgetRelax && slices.ContainsFunc(n.Pods, covers) {
			return b.Ref().String()
		}
	}
	return ""
}
