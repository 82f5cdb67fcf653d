package plan

import (
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// Planner makes plans from one snapshot. Planning does not change it, but fills indexes that the planners made from
// this one share. So no two of those may be used concurrently.
type Planner struct {
	snapshot *cluster.Snapshot
	options  *Options
	hints    Hints
	approval approval

	model    *fit.Model
	budgets  *budget.Index
	services *services
	// migrations learns from the cluster's history when it is first needed.
	migrations func() *estimate.Model

	// inMaintenance are the nodes that a drain has taken out.
	inMaintenance []string
	// recorded has, by node, the VMs whose records it vouches for.
	recorded map[string][]*cluster.VM
	// restarting are the VMs of every node that have a restart on record.
	restarting []*cluster.VM
	// dueToBoot are the VMs that any run has down, and is bringing back.
	dueToBoot []downVM
	// exiting are the launchers that a migration has left behind, and that end by themselves within seconds.
	exiting []*corev1.Pod
	// pausedGuests names, by node, a guest that an error paused as it arrived.
	pausedGuests map[string]string
	// loads has those of the nodes that have been asked about.
	loads map[string]knownLoad
	// targetPods has the target pods that have been predicted for VMIs of other nodes than the drain's.
	targetPods map[*cluster.VMI]fit.Prediction
	// boots has the next pods of the VMs that a failover margin has been judged with.
	boots map[types.NamespacedName]*fit.Boot
	// booking is what the last plan booked for the other nodes of its roll.
	booking *booking

	// The rest is worked out when it is first needed, and no move changes it.
	// controlPlane has the nodes with a role in it.
	controlPlane func() controlPlane
	// kubeVirtDown names a component of KubeVirt that has no Ready pod, if there is one.
	kubeVirtDown func() string
	// withRecords has the budgets and VMs that have an undo record, readable or not.
	withRecords func() undo.Annotated
}

// New indexes a snapshot for planning.
func New(s *cluster.Snapshot, options *Options, hints Hints) *Planner {
	p := &Planner{
		snapshot:     s,
		options:      options,
		hints:        hints,
		approval:     newApproval(options.Approved),
		model:        fit.NewModel(s),
		budgets:      budget.NewIndex(s),
		services:     findServices(s),
		migrations:   sync.OnceValue(func() *estimate.Model { return estimate.NewModel(s) }),
		recorded:     map[string][]*cluster.VM{},
		exiting:      launcher.Exiting(s),
		pausedGuests: findPausedGuests(s),
		loads:        map[string]knownLoad{},
		targetPods:   map[*cluster.VMI]fit.Prediction{},
		boots:        map[types.NamespacedName]*fit.Boot{},
		booking:      &booking{},
		controlPlane: sync.OnceValue(func() controlPlane { return findControlPlane(s) }),
		kubeVirtDown: sync.OnceValue(s.KubeVirtDown),
		withRecords:  sync.OnceValue(func() undo.Annotated { return undo.FindAnnotated(s) }),
	}
	for _, node := range s.Nodes {
		if undo.InMaintenance(s, node) {
			p.inMaintenance = append(p.inMaintenance, node.Name)
		}
	}
	p.indexVMRecords()
	p.dueToBoot = p.findDueToBoot()
	return p
}

// findPausedGuests names, by node, a guest that an error paused as it arrived.
func findPausedGuests(s *cluster.Snapshot) map[string]string {
	guests := map[string]string{}
	for node, vmi := range lifecycle.PausedArrivals(s) {
		guests[node] = cluster.Key(vmi)
	}
	return guests
}

// indexVMRecords fills in recorded and restarting. It leaves out the records that their node does not vouch for,
// since anyone who may edit a VM could have written those.
func (p *Planner) indexVMRecords() {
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

// FindProblems is undo.FindProblems on the planner's snapshot, but reads the whole cluster only once.
func (p *Planner) FindProblems(node string) undo.Problems {
	return undo.FindProblemsAmong(p.snapshot, p.withRecords(), node)
}

// unavailableNodes returns the nodes that other drains have out. They are no target, and no quorum can count on them.
func (p *Planner) unavailableNodes() []string {
	return slices.Concat(p.inMaintenance, p.hints.OtherNodes(), p.hints.Failed)
}

// newForecast starts a forecast of a scenario, in which the unavailable nodes are no target and the launchers that
// are about to end have gone.
func (p *Planner) newForecast(scenario fit.Scenario) *fit.Forecast {
	forecast := p.model.Forecast(p.withUnavailableNodes(scenario))
	for _, pod := range p.exiting {
		forecast.Remove(pod)
	}
	return forecast
}

// withUnavailableNodes returns a scenario in which the unavailable nodes, and those that pause guests, are no target.
func (p *Planner) withUnavailableNodes(scenario fit.Scenario) fit.Scenario {
	scenario.InMaintenance = p.unavailableNodes()
	scenario.PausedGuests = p.pausedGuests
	return scenario
}

// capacity is the room on the nodes and the quota of the namespaces. Each verdict of a plan takes from it or gives
// back to it.
type capacity struct {
	forecast *fit.Forecast
	quotas   *fit.QuotaUse
}

// newCapacity returns what is free once some nodes are cordoned, the launchers that are about to end have gone, and
// the roll's other drains have taken what they need.
func (p *Planner) newCapacity(draining []string) capacity {
	quotas := fit.NewQuotaUse(p.snapshot)
	for _, pod := range p.exiting {
		quotas.Release(pod)
	}
	return capacity{forecast: p.forecastBesideOutNodes(fit.Scenario{Draining: draining}), quotas: quotas}
}
