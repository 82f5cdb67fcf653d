// Package plan decides what a drain does with each VM, pod and budget. It is
// pure: the same snapshot and options always give the same plan.
package plan

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/blank"
	"github.com/vmdrain/kubectl-vmdrain/internal/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/policy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Hints are what a run knows beyond the snapshot.
type Hints struct {
	// Migrating are the VMIs that this run set out to migrate. Whatever becomes of
	// that, they are never shut down instead.
	Migrating sets.Set[types.UID]
	// Avoid lists, for a VMI, the nodes that it has failed to reach.
	Avoid map[types.UID][]string
	// Prefer lists the nodes that VMs should go to if they can.
	Prefer []string
	// Returned are the pods that came back to the node in place of evicted ones.
	Returned sets.Set[types.UID]
}

// Node is the plan for one node.
type Node struct {
	Name     string
	Warnings []string
	Blockers []report.Finding
	// VMs are in the order in which they should go.
	VMs     []*VM
	Pods    []*Pod
	Budgets []*budget.Verdict

	object *corev1.Node
	record *undo.Node
}

// Planner makes plans from one snapshot.
type Planner struct {
	snapshot *cluster.Snapshot
	options  *policy.Options
	hints    Hints
	model    *fit.Model
	budgets  *budget.Index
	services *services
	recorded map[string][]*cluster.VM
}

// New indexes a snapshot.
func New(s *cluster.Snapshot, options *policy.Options, hints Hints) *Planner {
	return &Planner{
		snapshot: s, options: options, hints: hints,
		model: fit.NewModel(s), budgets: budget.NewIndex(s), services: findServices(s), recorded: recordedVMs(s),
	}
}

// drain is one plan in the making.
type drain struct {
	*Planner
	names    []string
	nodes    []*Node
	forecast *fit.Forecast
	// lost are the pods of the nodes planned so far that will have no successor.
	lost sets.Set[types.UID]
}

// Drain plans the emptying of nodes, in order, with all of them cordoned. Each
// must be in the snapshot.
func (p *Planner) Drain(names ...string) []*Node {
	d := &drain{Planner: p, names: names, forecast: p.model.Forecast(fit.Scenario{Draining: names}), lost: sets.New[types.UID]()}
	for _, name := range names {
		n := &Node{Name: name, object: p.snapshot.Node(name)}
		d.nodes = append(d.nodes, n)
		d.findVMs(n)
		d.inspectNode(n)
	}
	d.decideVMs()
	for _, n := range d.nodes {
		d.decidePods(n)
		d.decideBudgets(n)
		d.warnOfPods(n)
	}
	return d.nodes
}

// Plan reports on the drain of nodes.
func (p *Planner) Plan(names ...string) *report.Report { return Report(p.snapshot, p.Drain(names...)) }

// Check reports on each node as if it were the only one to be drained.
func (p *Planner) Check(names ...string) *report.Report {
	r := Report(p.snapshot, nil)
	for _, name := range names {
		// One by one, since a plan is far larger than its report.
		add(r, p.Drain(name)[0])
	}
	return r
}

func (d *drain) decideBudgets(n *Node) {
	demand := &budget.Drain{Node: n.Name, Options: d.options, Lost: d.lost, Fits: func(pod *corev1.Pod) bool {
		return possible(d.forecast.Try(fit.Request{Prediction: fit.Replacement(d.snapshot, pod)}))
	}}
	if n.record != nil {
		demand.Since = n.record.Time.Time
	}
	for _, vm := range n.VMs {
		switch {
		case vm.ShutsDown() && vm.Launcher != nil:
			demand.Departures = append(demand.Departures, budget.Departure{Pod: vm.Launcher, Replaced: vm.Action == report.VMRestart})
		case vm.Action == report.VMRestart && vm.Owner != nil && !d.hasNewLauncher(vm):
			demand.Restarting = append(demand.Restarting, vm.Owner)
		}
	}
	for _, pod := range n.Pods {
		if pod.Action != report.PodSkip && !d.options.DisableEviction {
			demand.Departures = append(demand.Departures, budget.Departure{Pod: pod.Object, Replaced: pod.Replaced})
		}
	}
	n.Budgets = d.budgets.Judge(demand)
	for _, departure := range demand.Departures {
		if !departure.Replaced {
			d.lost.Insert(departure.Pod.UID)
		}
	}
}

func (d *drain) hasNewLauncher(vm *VM) bool {
	vmi := d.snapshot.VMIs.Get(vm.Namespace, vm.Name)
	return vmi != nil && vmi.UID != vm.UID && d.snapshot.Launcher(vmi) != nil
}

// possible reports whether a placement is anything but a certain refusal.
func possible(p fit.Placement) bool { return p.Node != "" || p.Uncertain != "" }

func (n *Node) warn(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(n.Warnings, text) {
		n.Warnings = append(n.Warnings, text)
	}
}

// Block adds a blocker that concerns the node itself.
func (n *Node) Block(why report.Why) {
	n.Blockers = append(n.Blockers, report.Finding{Object: report.Object{Kind: report.KindNode, Name: n.Name}, Why: why})
}

// Report returns the plan as it is shown to users.
func (n *Node) Report() report.Node {
	r := blank.Node(n.Name, report.Drainable)
	r.Warnings, r.Blockers = append(r.Warnings, n.Warnings...), n.Blockers
	for _, vm := range n.VMs {
		r.VMs = append(r.VMs, vm.VM)
	}
	for _, pod := range n.Pods {
		r.Pods = append(r.Pods, pod.Pod)
	}
	for _, verdict := range n.Budgets {
		r.Budgets = append(r.Budgets, verdict.Budget)
	}
	if len(r.AllBlockers()) > 0 {
		r.Result = report.Blocked
	}
	return r
}

// Report returns the report of the plans for some nodes.
func Report(s *cluster.Snapshot, nodes []*Node) *report.Report {
	r := blank.Report(report.Drainable)
	r.Warnings = append(r.Warnings, s.Warnings...)
	for _, n := range nodes {
		add(r, n)
	}
	return r
}

func add(r *report.Report, n *Node) {
	node := n.Report()
	if r.Nodes = append(r.Nodes, node); node.Result == report.Blocked {
		r.Result = report.Blocked
	}
}
