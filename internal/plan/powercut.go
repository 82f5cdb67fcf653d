package plan

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const (
	mustStopForPowerCut = "it has to stop for the power cut"
	stopAnyVMFlag       = "--unmovable=stop"
)

// PowerCut plans the command shutdown, which stops every VM on some nodes. Each must be in the snapshot. No pod is
// evicted, so neither a budget nor the quorum has a say. locked has the blockers of the nodes that other runs hold.
func (p *Planner) PowerCut(names []string, locked map[string]report.Why) []*Node {
	d := vmDecider{Planner: p, capacity: p.newCapacity(names)}
	for _, name := range names {
		n := &Node{Name: name, InMaintenance: slices.Contains(p.inMaintenance, name), object: p.snapshot.Node(name)}
		d.nodes = append(d.nodes, n)
		p.findVMs(n)
		n.VMs = cluster.Filter(n.VMs, p.isHereOrStopped)
		if why, isLocked := locked[name]; isLocked {
			n.Block(why)
		}
	}
	for _, n := range d.nodes {
		for _, vm := range n.VMs {
			prepareForPowerCut(vm)
		}
		p.checkNodeForPowerCut(n)
		for _, vm := range cluster.Filter(n.VMs, (*VM).undecided) {
			d.decidePowerCut(vm)
		}
		waitForBackups(n)
		for _, vm := range n.VMs {
			if vm.WaitsForOperation != "" {
				n.Warn("VM %s stops only once its %s has ended, or --until requires it", vm.Ref(), vm.WaitsForOperation)
			}
		}
	}
	p.requireConsentFlag(d.nodes)
	return d.nodes
}

// isHereOrStopped is false for a VM of which the node has only a record, and which is starting or runs elsewhere.
func (p *Planner) isHereOrStopped(vm *VM) bool {
	isStopped := vm.Action == report.VMStop && !p.snapshot.IsVMRunning(vm.Namespace, vm.Name)
	return vm.isPresent() || isStopped
}

// prepareForPowerCut sets a VM's order, and corrects what findVMs has settled with a drain in mind.
func prepareForPowerCut(vm *VM) {
	order, err := Order(vm.Owner, vm.VMI)
	vm.Order = order
	if err != nil {
		vm.node.Warn("VM %s stops with those of order 0: %v", vm.Ref(), err)
	}
	// Neither keeps a VM from stopping, and a boot that is stuck would never end.
	isBooting := vm.Reason == report.ReasonStarting && vm.Launcher != nil
	if isBooting || vm.Reason == report.ReasonSecondLauncher {
		vm.Action = ""
		vm.Why = report.Why{}
		vm.Underway = false
	}
	if vm.undecided() && vm.Owner != nil && lifecycle.WantedOff(vm.Owner) {
		vm.decideUnderway(report.VMStop, report.ReasonShuttingDown, "its owner is stopping it, and it stays off")
	}
}

// checkNodeForPowerCut blocks a node that is not to be touched, or that cannot act on its VMs, and those VMs with it.
func (p *Planner) checkNodeForPowerCut(n *Node) {
	readNode(n)
	present := cluster.Filter(n.VMs, (*VM).isPresent)
	switch {
	case len(present) > 0 && !cluster.NodeReady(n.object):
		n.Block(unreachableBlocker(n.Name))
	case len(present) > 0 && handlerIsDead(p.snapshot, n.object):
		n.Block(deadHandlerBlocker(n.Name))
	case slices.ContainsFunc(present, (*VM).undecided):
		p.checkKubeVirt(n)
	}
	if len(n.Blockers) == 0 {
		return
	}
	for _, vm := range present {
		vm.decide(report.VMBlocked, n.Blockers[0].Reason, "it is on a node that is blocked")
		vm.Underway = false
	}
}

// decidePowerCut stops or blocks a VM. Consent is judged last, so that a plan without it shows the other blockers too.
func (d vmDecider) decidePowerCut(vm *VM) {
	vm.decide(report.VMBlocked, report.ReasonPowerCut, mustStopForPowerCut)
	vm.consent = consent{stop: true}
	// The other values choose how a VM leaves its node. None of them makes a hard cut better than a shutdown.
	if annotation := onDrain(vm); !slices.Contains([]string{"", "migrate", "restart", "stop"}, annotation) {
		applyAnnotation(vm, annotation)
		return
	}
	d.stopIfItCanReturn(vm)
	switch {
	case vm.Action == report.VMBlocked && vm.discardable:
		vm.Flag = "--discard-vm=" + vm.Ref().String()
		vm.Remedies = remedy.Append(vm.Remedies, remedy.Advise("to shut it down for good").WithFlags(vm.Flag))
	case vm.Action == report.VMStop && !vm.discarded:
		warnOfShutdown(vm)
		warnOfLeasedAddress(d.snapshot, vm)
		d.blockWithoutConsent(vm)
	}
}

// stopIfItCanReturn gives a blocked VM the action Stop, unless a drain would not stop it either.
func (d vmDecider) stopIfItCanReturn(vm *VM) {
	vm.StrayRecord = d.hasStrayRecord(vm) || hasSpentRecord(vm)
	hasNoGuestToLose := !vm.VMI.IsRunning() && !vm.NeverStartable() && conflictingRecord(vm) == nil
	if hasNoGuestToLose {
		decideShutdown(vm, report.VMStop, "it is still starting, and is down until the node is restored")
		return
	}
	vm.Successor = launcher.ColdStart(d.snapshot, vm.Owner, vm.VMI)
	settled := d.settleIfCannotReturn(vm)
	if !settled {
		d.stopOrBlock(vm)
	}
}

// hasSpentRecord reports whether a VM that is up has an undo record from which nothing is left to put back. A restore
// that the next power cut has interrupted leaves such records.
func hasSpentRecord(vm *VM) bool {
	if vm.Owner == nil {
		return false
	}
	record, _ := undo.ReadVM(vm.Owner)
	if record == nil {
		return false
	}
	return record.Intent != undo.Stop || record.Resume(vm.Owner.DeepCopy()) == nil
}

// blockWithoutConsent blocks a VM that no flag allows to be stopped. Its annotation was not written for a power cut,
// and so is no consent to one.
func (d vmDecider) blockWithoutConsent(vm *VM) {
	if d.options.consentTo(vm.Namespace, vm.Name).stop {
		return
	}
	vm.Action = report.VMBlocked
	vm.Why = noConsent(mustStopForPowerCut + ", and no flag allows that")
	if d.options.StopsAnyVM() {
		stopThis := remedy.Advise("to stop it too").WithFlags("--stop-vm=" + vm.Ref().String())
		vm.Flag = stopThis.Flags[0]
		vm.Remedies = remedy.Append(remedy.List(stopThis), remedy.Decode(vm.Remedies)...)
	}
}

// requireConsentFlag blocks the nodes if there is no flag, and no VM that lacks one. They would still be cordoned.
func (p *Planner) requireConsentFlag(nodes []*Node) {
	if p.options.StopsAnyVM() || LacksConsent(nodes) {
		return
	}
	for _, n := range nodes {
		n.Block(noConsent("no flag allows a shutdown"))
	}
}

func noConsent(message string) report.Why {
	return report.Why{
		Reason:   report.ReasonPowerCut,
		Message:  message,
		Flag:     stopAnyVMFlag,
		Remedies: remedy.List(remedy.Advise("to stop every VM").WithFlags(stopAnyVMFlag)),
	}
}

// StopsAnyVM reports whether there is a flag that allows VMs to be stopped.
func (o *Options) StopsAnyVM() bool { return o.StopUnmovable || len(o.StopVMs) > 0 }

// LacksConsent reports whether the plan of a power cut has a VM that is blocked only for want of a flag.
func LacksConsent(nodes []*Node) bool {
	return slices.ContainsFunc(nodes, func(n *Node) bool { return slices.ContainsFunc(n.VMs, (*VM).awaitsConsent) })
}

func (vm *VM) awaitsConsent() bool {
	return vm.Action == report.VMBlocked && vm.Reason == report.ReasonPowerCut
}

// StrayRecords returns the VMIs of a plan that belong in Hints.StrayRecords.
func StrayRecords(nodes []*Node) sets.Set[types.UID] {
	vmis := sets.New[types.UID]()
	for _, vm := range VMsInOrder(nodes) {
		if vm.StrayRecord {
			vmis.Insert(vm.UID)
		}
	}
	return vmis
}

// LockedBlocker is the blocker for a node whose lock another live run holds. cause names that run.
func LockedBlocker(node string, cause error) report.Why {
	return report.Why{
		Reason:   report.ReasonLocked,
		Message:  cause.Error(),
		Remedies: remedy.List(remedy.Advise("end that run, or call it off from here").Restore(node, "--take-over")),
	}
}
