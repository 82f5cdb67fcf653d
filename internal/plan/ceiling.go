package plan

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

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
	disruptionStop
	disruptionDiscard
)

// DisruptionOf returns what a verdict does to its VM.
func DisruptionOf(vm *report.VM) Disruption {
	switch {
	case vm.Action == report.VMRestart:
		return disruptionBrief
	case vm.Action != report.VMStop, vm.Reason == report.ReasonShuttingDown: // That is its owner's doing.
		return disruptionNone
	case vm.Reason == report.ReasonNotRestartable:
		return disruptionDiscard
	}
	return disruptionStop
}

// approval has the most that a plan does to each object, on whichever node: a VM may have moved since. Nil
// approves anything.
type approval map[report.Object]Disruption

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

func (a approval) covers(object report.Object, h Disruption) bool { return a == nil || a[object] >= h }

func approveAnew() remedy.Remedy { return remedy.Say("have a new plan approved") }

// holdVMsToApproval blocks the shutdowns that go beyond the approved plan.
func (d *drain) holdVMsToApproval(vms []*VM) {
	for _, vm := range vms {
		if !vm.ShutsDown() || d.approval.covers(vm.Ref(), DisruptionOf(&vm.VM)) {
			continue
		}
		has := map[Disruption]string{
			disruptionNone:  "does not shut it down",
			disruptionBrief: "only restarts it",
			disruptionStop:  "brings it back",
		}[d.approval[vm.Ref()]]
		vm.decide(report.VMBlocked, report.ReasonNotApproved, "the approved plan %s, but now it would %s: %s",
			has, vm.Action, vm.Message)
		vm.Target = ""
		vm.Remedies = remedy.Of(approveAnew())
	}
}

func (d *drain) holdBudgetsToApproval(verdicts []*budget.Verdict) {
	for _, v := range verdicts {
		if v.Action == report.BudgetRelax && !d.approval.covers(v.Ref(), disruptionBrief) {
			v.Action = report.BudgetBlocked
			v.Why = report.Why{
				Reason:   report.ReasonNotApproved,
				Message:  "the approved plan does not open it, but now it would be opened: " + v.Message,
				Remedies: remedy.Append(v.Remedies, approveAnew()),
			}
		}
	}
}

// GoingDown returns the VMs that the plan shuts down, and those that the node's maintenance has so far.
func (n *Node) GoingDown() sets.Set[string] {
	down := sets.New(n.record.DownVMs()...)
	for _, vm := range n.VMs {
		if name := vm.Ref().String(); vm.ShutsDown() || vm.Reason == report.ReasonResumed {
			down.Insert(name)
		} else if !vm.Underway {
			down.Delete(name) // Its turn never came, and now it has another verdict.
		}
	}
	return down
}

// limitShutdowns counts each VM once, however often a roll restarts it.
func (d *drain) limitShutdowns() {
	limit := d.options.MaxShutdowns
	first := slices.IndexFunc(d.nodes, func(n *Node) bool { return slices.ContainsFunc(n.VMs, (*VM).ShutsDown) })
	if limit == nil || first < 0 {
		return
	}
	names := d.hints.Down
	for _, n := range d.nodes {
		names = names.Union(n.GoingDown())
	}
	d.tooMany = len(names) > *limit
	if d.tooMany {
		d.nodes[first].Block(TooManyShutdowns(names, *limit))
	}
}

// TooManyShutdowns is the blocker for more VMs going down than --max-shutdowns allows.
func TooManyShutdowns(names sets.Set[string], limit int) report.Why {
	why := report.Why{
		Reason: report.ReasonTooManyShutdowns,
		Message: fmt.Sprintf("%s would go down, and --max-shutdowns allows %d: %s",
			text.Count(len(names), "VM"), limit, text.Some(sets.List(names))),
	}
	offer(&why, "to allow that", fmt.Sprint("--max-shutdowns=", len(names)))
	return why
}
