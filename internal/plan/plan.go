// Package plan decides what a drain does with each VM, pod and budget. It is
// pure: the same snapshot and options always give the same plan.
package plan

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Hints are what a run knows beyond the snapshot.
type Hints struct {
	// Begun is set for every plan of a run but the first.
	Begun bool
	// Migrating are the VMIs that this run set out to migrate. Whatever becomes of
	// that, they are never shut down instead.
	Migrating sets.Set[types.UID]
	// Avoid lists, for a VMI, the nodes that it has failed to reach.
	Avoid map[types.UID][]string
	// Returned are the pods that came back to the node in place of evicted ones.
	Returned sets.Set[types.UID]
	// Respected are the budgets that the run's first plan said it would not open.
	Respected sets.Set[types.NamespacedName]
	// Interrupted are the Services of the fail-closed webhooks whose last pod the run evicts.
	Interrupted sets.Set[types.NamespacedName]
	// StrayRecords are the VMIs whose VMs had a stray record before the run's own record came to vouch for them.
	StrayRecords sets.Set[types.UID]
	RollHints
}

// Respect binds later plans to open no budget that these leave alone on every node.
func (h *Hints) Respect(nodes []*Node) {
	respected := sets.New[types.NamespacedName]()
	others := sets.New[types.NamespacedName]()
	for _, n := range nodes {
		for _, v := range n.Budgets {
			key := types.NamespacedName{Namespace: v.Namespace, Name: v.Name}
			if v.Action == report.BudgetRespect || v.Action == report.BudgetSurge {
				respected.Insert(key)
			} else {
				others.Insert(key)
			}
		}
	}
	maps.Copy(h.Respected, respected.Difference(others))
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
	// Interrupts are the Services of the fail-closed webhooks whose last pod is evicted, and replaced.
	Interrupts []types.NamespacedName
	// Unserved are the fail-closed webhooks that wait for such a replacement now.
	Unserved []report.Finding
	// Awaits says why only migrations may go ahead until the nodes that a roll took earlier are back. It is
	// empty if all may.
	Awaits string
	// InQuorum is set if the node is a member of the control plane's quorum.
	InQuorum bool

	object *corev1.Node
	record *undo.Node
	// InMaintenance is set if a drain has taken the node out already.
	InMaintenance bool
	// LastOfItsRole is set if no other control-plane node is up, or no other etcd node.
	LastOfItsRole bool
	// Timing is when its work is forecast to happen.
	Timing Timing
	// memory is that of the whole cluster, before and after the whole drain.
	memory []report.Memory
}

// Planner makes plans from one snapshot.
type Planner struct {
	snapshot *cluster.Snapshot
	options  *Options
	hints    Hints
	model    *fit.Model
	budgets  *budget.Index
	services *services
	// recorded has, by node, the VMs whose records it vouches for.
	recorded map[string][]*cluster.VM
	// dueToBoot are the VMs that any run has down, and is bringing back.
	dueToBoot []downVM
	// restarting are the VMs of every node that have a restart on record.
	restarting    []*cluster.VM
	inMaintenance []string
	approval      approval
	// exiting are the launchers that a migration has left behind, and that end by themselves within seconds.
	exiting []*corev1.Pod
	// pausedGuests names, by node, a guest that an error paused as it arrived.
	pausedGuests map[string]string
	// migrations learns from the cluster's history when it is first needed.
	migrations func() *estimate.Model
}

// New indexes a snapshot.
func New(s *cluster.Snapshot, options *Options, hints Hints) *Planner {
	p := &Planner{
		snapshot: s, options: options, approval: newApproval(options.Approved), migrations: learnOnce(s),
		model: fit.NewModel(s), budgets: budget.NewIndex(s), services: findServices(s),
		recorded: map[string][]*cluster.VM{},
		exiting:  launcher.Exiting(s), pausedGuests: pausedGuestNames(s),
	}
	for _, node := range s.Nodes {
		if undo.InMaintenance(s, node) {
			p.inMaintenance = append(p.inMaintenance, node.Name)
		}
	}
	p.readVMRecords()
	p.dueToBoot = p.findDueToBoot()
	return p.WithHints(hints)
}

// readVMRecords leaves out the records that their node does not vouch for.
func (p *Planner) readVMRecords() {
	vouchers := map[string]undo.Voucher{}
	for _, vm := range p.snapshot.VMs {
		record, _ := undo.ReadVM(vm)
		if record == nil {
			continue
		}
		if _, known := vouchers[record.Node]; !known {
			vouchers[record.Node] = undo.VoucherOf(p.snapshot, record.Node)
		}
		if !vouchers[record.Node].Vouches(vm) {
			continue
		}
		p.recorded[record.Node] = append(p.recorded[record.Node], vm)
		if record.Intent == undo.Restart && willRestart(p.snapshot, vm) {
			p.restarting = append(p.restarting, vm)
		}
	}
}

// WithHints returns a Planner that has other hints, and shares the indexes.
func (p *Planner) WithHints(hints Hints) *Planner {
	other := *p
	other.hints = hints
	return &other
}

// Snapshot returns the snapshot that the plans are made from.
func (p *Planner) Snapshot() *cluster.Snapshot { return p.snapshot }

// MigrationModel returns what the cluster's history says of how long migrations take.
func (p *Planner) MigrationModel() *estimate.Model { return p.migrations() }

// out returns the nodes that are no target, and that no quorum can count on.
func (p *Planner) out() []string {
	return slices.Concat(p.inMaintenance, nodesOf(p.hints.Earlier), nodesOf(p.hints.Later), p.hints.Failed)
}

// newForecast adds to a scenario the nodes that are no target, and takes out the pods that are about to end.
func (p *Planner) newForecast(scenario fit.Scenario) *fit.Forecast {
	scenario.InMaintenance = p.out()
	scenario.PausedGuests = p.pausedGuests
	forecast := p.model.Forecast(scenario)
	for _, pod := range p.exiting {
		forecast.Remove(pod)
	}
	return forecast
}

// newQuotaUse leaves out the pods that are about to end, as newForecast does.
func (p *Planner) newQuotaUse() *fit.QuotaUse {
	use := fit.NewQuotaUse(p.snapshot)
	for _, pod := range p.exiting {
		use.Release(pod)
	}
	return use
}

// drain is one plan in the making.
type drain struct {
	*Planner
	names    []string
	nodes    []*Node
	forecast *fit.Forecast
	// afterVMs is the forecast with the VMs placed, and the pods still where they are.
	afterVMs *fit.Forecast
	quotas   *fit.QuotaUse
	// promised names the VMs of other runs for which room is kept.
	promised []string
	// unsized names a VM that is between two VMIs, and whose size only its instancetype knows.
	unsized string
	// spared are the VMs that are not to be crowded out, whatever their consent.
	spared sets.Set[report.Object]
	// turns has the VMs that have yet to go down or to come back, in groups that go one after another.
	turns [][]*VM
	// tooMany is set if they are more than the options allow.
	tooMany bool
}

// Drain plans the emptying of nodes, in order, with all of them cordoned. Each
// must be in the snapshot.
func (p *Planner) Drain(names ...string) []*Node {
	d := p.decide(names)
	d.offerFlags()
	d.chooseOverlap()
	d.estimate()
	memory := memoryOf(p.snapshot, p.model.Forecast(fit.Scenario{}), d.forecast)
	for _, n := range d.nodes {
		n.memory = memory
		d.warnOfVMs(n)
		d.warnOfPods(n)
		d.warnOfStorage(n)
		d.followWebhooks(n)
	}
	return d.nodes
}

// Verdicts is Drain without the offers of flags, the estimates and most warnings, and so is quicker.
func (p *Planner) Verdicts(names ...string) []*Node { return p.decide(names).nodes }

// decide gives every VM, pod and budget its verdict.
func (p *Planner) decide(names []string) *drain {
	for spared := sets.New[report.Object](); ; {
		if d := p.decideSparing(names, spared); !d.spareBlocked() {
			return d
		}
	}
}

func (p *Planner) decideSparing(names []string, spared sets.Set[report.Object]) *drain {
	d := &drain{
		Planner:  p,
		names:    names,
		spared:   spared,
		forecast: p.newForecast(fit.Scenario{Draining: names}),
		quotas:   p.newQuotaUse(),
	}
	d.reserveForOutages()
	homeless := d.reserveForDownVMs()
	for _, name := range names {
		n := &Node{Name: name, object: p.snapshot.Node(name), InMaintenance: slices.Contains(p.inMaintenance, name)}
		d.nodes = append(d.nodes, n)
		d.findVMs(n)
		d.inspectNode(n)
	}
	d.blockForDownVMs(homeless)
	d.decideVMs()
	d.blockRestartsAfterFailure()
	d.orderShutdowns()
	d.limitShutdowns()
	d.afterVMs = d.forecast.Fork()
	for _, n := range d.nodes {
		d.decidePods(n)
	}
	d.decideBudgets()
	for _, n := range d.nodes {
		d.foreseeBackups(n)
		d.awaitRoom(n)
		d.awaitStorage(n)
		d.blockBesideFailed(n)
	}
	return d
}

// possible reports whether a placement is anything but a certain refusal.
func possible(p fit.Placement) bool { return p.Node != "" || p.Uncertain != "" }

// Warn adds a warning, unless the node has it already.
func (n *Node) Warn(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(n.Warnings, text) {
		n.Warnings = append(n.Warnings, text)
	}
}

// Empty reports whether no VM and no pod has yet to leave the node.
func (n *Node) Empty() bool {
	return !slices.ContainsFunc(n.VMs, func(vm *VM) bool { return !vm.Done }) &&
		!slices.ContainsFunc(n.Pods, func(pod *Pod) bool { return pod.Action != report.PodSkip })
}

// Blocked reports whether anything stands in the way of the drain.
func (n *Node) Blocked() bool { return n.Report().Result == report.Blocked }

// Block adds a blocker that concerns the node itself.
func (n *Node) Block(why report.Why) {
	n.Blockers = append(n.Blockers, report.Finding{
		Object: report.Object{Kind: report.KindNode, Name: n.Name},
		Why:    why,
	})
}

// StaysDrained reports whether a drain has been through a node, and nothing has come since but what would only
// come back.
func (n *Node) StaysDrained() bool {
	return n.record != nil && n.record.Drained && !slices.ContainsFunc(n.VMs, func(vm *VM) bool { return !vm.Done }) &&
		!slices.ContainsFunc(n.Pods, func(pod *Pod) bool {
			return pod.Action != report.PodSkip && !cluster.ToleratesCordon(pod.Object)
		})
}
