package plan

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// harm orders what can be done to a VM or a budget. To approve one is to approve those below it.
type harm int

const (
	harmNone harm = iota
	// harmBrief is a restart, or the opening of a budget.
	harmBrief
	harmStop
	harmDiscard
)

func harmTo(vm *report.VM) harm {
	switch {
	case vm.Action == report.VMRestart:
		return harmBrief
	case vm.Action != report.VMStop, vm.Reason == report.ReasonShuttingDown: // That is its owner's doing.
		return harmNone
	case vm.Reason == report.ReasonNotRestartable:
		return harmDiscard
	}
	return harmStop
}

// approval has the most that a plan does to each object, on whichever node: a VM may have moved since. Nil
// approves anything.
type approval map[report.Object]harm

func newApproval(r *report.Report) approval {
	if r == nil {
		return nil
	}
	a := approval{}
	for _, n := range r.Nodes {
		for _, vm := range n.VMs {
			a[vm.Ref()] = max(a[vm.Ref()], harmTo(&vm))
		}
		for _, b := range n.Budgets {
			if b.Action == report.BudgetRelax {
				a[b.Ref()] = harmBrief
			}
		}
	}
	return a
}

func (a approval) covers(object report.Object, h harm) bool { return a == nil || a[object] >= h }

func approveAnew() remedy.Remedy { return remedy.Say("have a new plan approved") }

// holdVMsToApproval blocks the shutdowns that go beyond the approved plan.
func (d *drain) holdVMsToApproval(vms []*VM) {
	for _, vm := range vms {
		if !vm.ShutsDown() || d.approval.covers(vm.Ref(), harmTo(&vm.VM)) {
			continue
		}
		has := map[harm]string{
			harmNone:  "does not shut it down",
			harmBrief: "only restarts it",
			harmStop:  "brings it back",
		}[d.approval[vm.Ref()]]
		vm.decide(report.VMBlocked, report.ReasonNotApproved, "the approved plan %s, but now it would %s: %s",
			has, vm.Action, vm.Message)
		vm.Target = ""
		vm.Remedies = remedy.Of(approveAnew())
	}
}

func (d *drain) holdBudgetsToApproval(verdicts []*budget.Verdict) {
	for _, v := range verdicts {
		if v.Action == report.BudgetRelax && !d.approval.covers(v.Ref(), harmBrief) {
			v.Action = report.BudgetBlocked
			v.Why = report.Why{
				Reason:   report.ReasonNotApproved,
				Message:  "the approved plan does not open it, but now it would be opened: " + v.Message,
				Remedies: remedy.Append(v.Remedies, approveAnew()),
			}
		}
	}
}

// goingDown returns the VMs that the plan shuts down, and those that the node's maintenance has so far.
func (n *Node) goingDown() sets.Set[string] {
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
		names = names.Union(n.goingDown())
	}
	d.tooMany = len(names) > *limit
	if d.tooMany {
		d.nodes[first].Block(tooManyShutdowns(names, *limit))
	}
}

func tooManyShutdowns(names sets.Set[string], limit int) report.Why {
	why := report.Why{
		Reason: report.ReasonTooManyShutdowns,
		Message: fmt.Sprintf("%s would go down, and --max-shutdowns allows %d: %s",
			text.Count(len(names), "VM"), limit, text.Some(sets.List(names))),
	}
	offer(&why, "to allow that", fmt.Sprint("--max-shutdowns=", len(names)))
	return why
}

// limitOnce is for the blocked nodes of a roll, each of which has counted only itself and the
// nodes before. The first gets the whole count, which is the only one worth offering.
func limitOnce(blocked []*Node, down sets.Set[string], limit *int) {
	var first *Node
	for _, n := range blocked {
		n.Blockers = slices.DeleteFunc(n.Blockers, func(f report.Finding) bool {
			return f.Reason == report.ReasonTooManyShutdowns
		})
		down = down.Union(n.goingDown())
		if limit != nil && len(down) > *limit && slices.ContainsFunc(n.VMs, (*VM).ShutsDown) {
			first = cmp.Or(first, n)
		}
	}
	if first != nil {
		first.Block(tooManyShutdowns(down, *limit))
	}
}
