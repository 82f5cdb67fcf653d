package plan

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// drain is the outcome of deciding on some nodes together.
type drain struct {
	nodes []*Node
	// forecast has all the VMs and pods placed. afterVMs has the VMs placed, and the pods still where they are.
	forecast, afterVMs *fit.Forecast
	// beforeVMs has none of the drain's own VMs placed, and lacks the launchers that end before their successors
	// start. It is nil unless --make-room or --failover may look for other targets.
	beforeVMs *fit.Forecast
	// reserved says for which VMs that are down room was kept.
	reserved reservation
	// shutdowns has the VMs that have yet to go down or to come back, in batches that go one after another.
	shutdowns [][]*VM
	// tooManyShutdowns is set if they are more than --max-shutdowns allows.
	tooManyShutdowns bool
}

// Drain plans the emptying of nodes, in order, with all of them cordoned. Each must be in the snapshot.
func (p *Planner) Drain(names ...string) []*Node {
	d := p.decide(names)
	d = p.keepRoomForLaterNodes(d)
	if p.options.KeepsFailoverMargin() {
		d = p.keepFailoverMargin(d)
	}
	willBeDropped := p.hints.NoOffersIfBlocked && slices.ContainsFunc(d.nodes, (*Node).Blocked)
	if !willBeDropped {
		offerFlags(p, d.nodes)
	}
	if p.options.Overlap {
		chooseOverlap(p.snapshot, d)
	}
	estimateDrain(p, d)
	memory := memoryOf(p.snapshot, p.model, d.forecast.RequestedMemory())
	webhooks := webhookCheck{
		snapshot:    p.snapshot,
		forecast:    d.forecast,
		draining:    names,
		interrupted: p.hints.InterruptedWebhooks,
	}
	storage := p.newStorageCheck(names)
	for _, n := range d.nodes {
		n.memory = memory
		d.reserved.warn(n)
		warnOfVMs(p.snapshot, p.budgets, n)
		warnOfPods(p.snapshot, n)
		storage.warn(n)
		webhooks.check(n, p.services.failClosed)
	}
	return d.nodes
}

// Verdicts is Drain without the offers of flags, the estimates and most warnings, and so is quicker.
func (p *Planner) Verdicts(names ...string) []*Node { return p.decide(names).nodes }

// decide gives every VM, pod and budget its verdict.
func (p *Planner) decide(names []string) *drain {
	d := p.decideByRank(names)
	if p.options.MakeRoom {
		return p.makeRoom(d)
	}
	return d
}

// decideByRank is decide without a search for room. If a VM is left without room because it may be stopped, and then
// turns out to be blocked, it starts again with that VM protected.
func (p *Planner) decideByRank(names []string) *drain {
	ranks := ranking{options: p.options, protected: sets.New[report.Object](), room: p.hints.chosenRoom}
	for {
		d := p.decideOnce(names, ranks)
		protectedMore := ranks.protectBlocked(d.nodes, p.approval)
		if !protectedMore {
			return d
		}
	}
}

// decideOnce decides in the order in which a drain acts: on the nodes, the VMs, the pods, and then their budgets.
func (p *Planner) decideOnce(names []string, ranks ranking) *drain {
	free := p.newCapacity(names)
	d := &drain{forecast: free.forecast}
	d.reserved = p.reserveForDownVMs(free, names)

	for _, name := range names {
		n := &Node{Name: name, InMaintenance: slices.Contains(p.inMaintenance, name), object: p.snapshot.Node(name)}
		d.nodes = append(d.nodes, n)
		p.findVMs(n)
		if p.hints.update != nil {
			markUnheldVMs(p.snapshot, n)
		}
		p.checkNode(free, n)
		p.followRoomMoves(free.forecast, n, names)
		p.newQuorumCheck(n, names).run()
		if p.hints.update == nil {
			warnOfMachineConfig(n)
		}
	}
	p.blockNeededNode(d.nodes, d.reserved.unplaced)
	if p.hints.chosenRoom != nil {
		p.addRoomMoves(free.forecast, d.nodes, p.hints.chosenRoom)
	}
	if p.options.MakeRoom || p.options.KeepsFailoverMargin() {
		d.beforeVMs = free.forecast.Fork()
	}

	vms := vmDecider{Planner: p, capacity: free, nodes: d.nodes, ranks: ranks, unsized: d.reserved.unsized}
	vms.decideAll()
	d.removeRestartingLaunchers()
	p.waitForRoomMoves(d.nodes)
	p.blockRestartsAfterFailure(d.nodes)
	d.shutdowns = batchShutdowns(d.nodes)
	p.chainShutdowns(d.shutdowns, names)
	d.tooManyShutdowns = p.limitShutdowns(d.nodes)
	d.afterVMs = free.forecast.Fork()

	pods := podDecider{Planner: p, forecast: free.forecast}
	for _, n := range d.nodes {
		pods.decideAll(n)
	}
	p.decideBudgets(d)

	storage := p.newStorageCheck(names)
	for _, n := range d.nodes {
		if p.hints.update != nil {
			leavePodsToUpdater(n)
		}
		waitForBackups(n)
		p.waitForExitingLaunchers(n)
		storage.waitForEarlierNodes(n)
		storage.blockAfterFailedNodes(n)
		p.keepShutdownsApart(n)
	}
	return d
}

// removeRestartingLaunchers takes the VMs that are to boot elsewhere, if they find room, out of beforeVMs.
func (d *drain) removeRestartingLaunchers() {
	if d.beforeVMs == nil {
		return
	}
	for _, vm := range VMsInOrder(d.nodes) {
		if vm.needsRestart() || vm.refusedRestart != nil {
			d.beforeVMs.Remove(vm.Launcher)
		}
	}
}
