package schedule

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Ahead is a node that is next in line, with the VMs that may be migrated off it before its cordon.
type Ahead struct {
	Node string
	VMs  []*plan.VM
}

// PlanAhead returns what may move ahead now, in the order in which the nodes are expected to be taken. As many nodes
// are next in line as are out. Nothing moves until one has finished, and has so shown that the maintenance works.
func (r *Roll) PlanAhead(s *cluster.Snapshot) []Ahead {
	hasLine := len(r.finished) > 0 && len(r.out) > 0 && len(r.pending) > 0
	if !hasLine || !s.SupportsMigrationTarget() {
		return nil
	}
	planner := plan.New(s, r.options, plan.Hints{})
	p := aheadPlanner{nodeCheck: r.newNodeCheck(planner), targets: r.nodesInService(s)}
	waits := r.timesUntilBack()
	mayPassBlocked := !r.InOrder || r.SkipBlocked
	blocked := 0
	for _, name := range r.queue(planner) {
		if len(waits) == 0 || blocked >= lookahead {
			break
		}
		refusal := p.add(name, waits[0])
		switch {
		case refusal == nil:
			waits = waits[1:]
		case refusal.Late() || !mayPassBlocked:
			return p.line
		default:
			blocked++
		}
	}
	return p.line
}

// nodesInService returns those that the roll has finished, and those outside it.
func (r *Roll) nodesInService(s *cluster.Snapshot) []string {
	unfinished := sets.New(r.pending...).Insert(outageNames(r.out)...).Insert(r.failed...)
	var names []string
	for _, node := range s.Nodes {
		if !unfinished.Has(node.Name) {
			names = append(names, node.Name)
		}
	}
	return names
}

// timesUntilBack returns how long each node that is out will still be, the shortest first.
func (r *Roll) timesUntilBack() []estimate.Range {
	var times []estimate.Range
	for _, o := range r.out {
		times = append(times, r.asOfNow(o).Remaining)
	}
	slices.SortFunc(times, func(a, b estimate.Range) int { return cmp.Compare(a.Seconds(), b.Seconds()) })
	return times
}

// aheadPlanner plans the nodes that are next in line, one after another.
type aheadPlanner struct {
	nodeCheck
	// targets are the nodes to which VMs may move ahead.
	targets []string
	line    []Ahead
	// reserved keeps the room that the nodes in the line need from the plans of the later ones.
	reserved []plan.OutNode
}

// add puts a node that would be cordoned after some wait into the line, if any of its VMs may move ahead. It returns
// a refusal if the roll would not take the node then, because it is blocked or late.
func (p *aheadPlanner) add(name string, wait estimate.Range) *Refusal {
	s := p.planner.Snapshot()
	node := s.Node(name)
	if node == nil || p.roll.DrainedByOther(node) != nil {
		return refuse(name, report.ReasonOtherMaintenance, "it is no longer the roll's to take")
	}
	beingDrained := node.Annotations[undo.Annotation] != "" || s.Draining(name)
	if beingDrained || len(s.VMIsOn(name)) == 0 {
		return p.roll.refuseIfLate(name, wait)
	}

	hints := p.roll.Hints(name)
	hints.OutEarlier = append(hints.OutEarlier, p.reserved...)
	n := p.planNode(p.planner, name, hints)
	alone := n
	if couldBeBetter(n) {
		alone = p.planAlone(name, hints)
	}
	if blockers := alone.Report().AllBlockers(); len(blockers) > 0 {
		return refuse(name, blockers[0].Reason, "it is blocked")
	}
	if refusal := p.roll.refuseIfLate(name, n.Timing.EndIfCordonedAfter(wait)); refusal != nil {
		return refusal
	}
	// Where room is short until the others are back, the VMs that fit now might take the place of one that does not,
	// on this node or a later one.
	if anyVMFaresWorse(n, alone) || n.TakesRoom != "" {
		return nil
	}
	if vms := n.MovesAhead(s, p.targets); len(vms) > 0 {
		if p.overlooksMigration(name) {
			vms = cluster.Filter(vms, func(vm *plan.VM) bool { return s.ActiveMigration(vm.VMI) != nil })
		}
		p.line = append(p.line, Ahead{Node: name, VMs: vms})
		p.reserved = append(p.reserved, plan.OutNode{Node: name, Work: n.Work()})
	}
	return nil
}

// overlooksMigration reports whether a node's plan may count on room that another pending node's VM is about to take.
// Until its target pod has a node, only the plan of its own node knows of that VM's migration.
func (p *aheadPlanner) overlooksMigration(name string) bool {
	s := p.planner.Snapshot()
	return slices.ContainsFunc(s.Migrations, func(m *cluster.Migration) bool {
		vmi := s.VMIs.Get(m.Namespace, m.Spec.VMIName)
		if vmi == nil || m.IsFinal() || len(m.Spec.AddedNodeSelector) == 0 {
			return false
		}
		source := vmi.Status.NodeName
		isReserved := slices.ContainsFunc(p.reserved, func(o plan.OutNode) bool { return o.Node == source })
		if source == name || isReserved || !slices.Contains(p.roll.pending, source) {
			return false
		}
		target := s.TargetPod(vmi, m)
		return target == nil || target.Spec.NodeName == ""
	})
}

// anyVMFaresWorse reports whether a plan blocks a VM, or does one more harm than the node's plan with no other out.
func anyVMFaresWorse(n, alone *plan.Node) bool {
	hasBlockedVM := slices.ContainsFunc(n.VMs, func(vm *plan.VM) bool { return vm.Action == report.VMBlocked })
	return hasBlockedVM || firstAvoidable(harmsToVMs(n), harmsToVMs(alone)) != ""
}
