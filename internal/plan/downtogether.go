package plan

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Each node of a roll stops and starts its VMs by itself. So two nodes never have VMs down at once if a required
// anti-affinity keeps those apart, or if their order annotations differ.

// Shutdown is a VM that a node's maintenance takes down, as the plans of the roll's other nodes have to know it.
type Shutdown struct {
	vm    report.Object
	node  string
	order int
	// pod is its launcher or, once that has gone, its next one.
	pod *corev1.Pod
	// begun is set once it is going down.
	begun bool
	// restarts is set if it is back by the end of the drain. Otherwise it is back with its node.
	restarts bool
}

// Shutdowns returns the VMs that a plan takes down. earlier are those of the node's previous plan. Any of those
// that is shutting down or has left the plan is kept, since it may be a replica whose replacement has yet to run.
func (n *Node) Shutdowns(earlier []Shutdown) []Shutdown {
	shutdowns := slices.Clone(n.shutdowns)
	for _, old := range earlier {
		hasNewVerdict := func(vm *VM) bool { return vm.Ref() == old.vm && vm.Reason != report.ReasonShuttingDown }
		if !slices.ContainsFunc(n.VMs, hasNewVerdict) {
			old.begun = true
			shutdowns = append(shutdowns, old)
		}
	}
	return shutdowns
}

// StillDownAfterDrain returns those of a node's shutdowns that last until the node is back.
func StillDownAfterDrain(shutdowns []Shutdown) []Shutdown {
	var stops []Shutdown
	for _, shutdown := range shutdowns {
		if !shutdown.restarts {
			shutdown.begun = true
			stops = append(stops, shutdown)
		}
	}
	return stops
}

// findShutdowns returns the VMs that a node's plan takes down, or has taken down.
func findShutdowns(s *cluster.Snapshot, n *Node) []Shutdown {
	var shutdowns []Shutdown
	for _, vm := range n.VMs {
		resumed := vm.Reason == report.ReasonResumed
		if !vm.ShutsDown() && !resumed {
			continue
		}
		pod := vm.Launcher
		if pod == nil {
			pod = nextLauncher(s, vm.Owner)
		}
		shutdowns = append(shutdowns, Shutdown{
			vm:       vm.Ref(),
			node:     n.Name,
			order:    vm.Order,
			pod:      pod,
			begun:    resumed,
			restarts: vm.Action == report.VMRestart,
		})
	}
	return shutdowns
}

// RecordedShutdowns returns the VMs of a node that are down or going down by their undo records.
func RecordedShutdowns(s *cluster.Snapshot, node string) []Shutdown {
	return shutdownsOnRecord(s, node, undo.DownVMs(s, node))
}

// recordedShutdowns is RecordedShutdowns for several nodes, from the planner's index.
func (p *Planner) recordedShutdowns(nodes []string) []Shutdown {
	var shutdowns []Shutdown
	for _, node := range nodes {
		shutdowns = append(shutdowns, shutdownsOnRecord(p.snapshot, node, p.recorded[node])...)
	}
	return shutdowns
}

// shutdownsOnRecord returns those of some VMs with undo records whose shutdown has begun, and that are not back.
func shutdownsOnRecord(s *cluster.Snapshot, node string, vms []*cluster.VM) []Shutdown {
	var shutdowns []Shutdown
	for _, vm := range vms {
		record, _ := undo.ReadVM(vm)
		begun := record.ShutdownBegun(vm, s.VMIs.Get(vm.Namespace, vm.Name))
		if !begun || restartProgress(s, vm, record) == RestartComplete {
			continue
		}
		order, _ := Order(vm, nil)
		shutdown := Shutdown{vm: vmRef(vm), node: node, order: order, pod: nextLauncher(s, vm), begun: true}
		shutdowns = append(shutdowns, shutdown)
	}
	return shutdowns
}

// nextLauncher predicts the pod of a VM's next boot, with the label by which KubeVirt names the VM.
func nextLauncher(s *cluster.Snapshot, vm *cluster.VM) *corev1.Pod {
	pod := launcher.ColdStart(s, vm, s.VMIs.Get(vm.Namespace, vm.Name)).Pod
	if pod.Labels[virtv1.DeprecatedVirtualMachineNameLabel] == "" {
		pod.Labels[virtv1.DeprecatedVirtualMachineNameLabel] = vm.Name
	}
	return pod
}

// keepShutdownsApart has a node wait while one of its VMs must not be down together with one of another node that
// the roll has out. It blocks the node if that is a VM which it is kept apart from, and the other node has failed.
func (p *Planner) keepShutdownsApart(n *Node) {
	n.shutdowns = findShutdowns(p.snapshot, n)
	toCome := cluster.Filter(n.shutdowns, func(shutdown Shutdown) bool { return !shutdown.begun })
	if len(toCome) == 0 {
		return
	}
	if cause := antiAffinityConflict(p.snapshot, toCome, p.recordedShutdowns(p.hints.Failed)); cause != "" {
		n.Block(report.Why{
			Reason:   report.ReasonOthersOut,
			Message:  "it cannot go beside a node that failed: " + cause,
			Remedies: remedy.List(remedy.Advise("mend what failed, and run the roll again with the same --id")),
		})
	}

	hasBegun := len(toCome) < len(n.shutdowns)
	n.ShutdownConflict = shutdownConflict(p.snapshot, toCome, p.shutdownsToYieldTo(hasBegun))
	if n.ShutdownConflict != "" {
		n.WaitsBecause = cmp.Or(n.WaitsBecause, n.ShutdownConflict)
		return
	}

	// An earlier run may have left VMs down on a node that is still pending. That node may never be taken, so no drain
	// waits for it.
	otherPending := cluster.Filter(p.hints.Pending, func(name string) bool { return name != n.Name })
	n.ShutdownConflict = shutdownConflict(p.snapshot, toCome, p.recordedShutdowns(otherPending))
	if n.ShutdownConflict != "" {
		n.Warn("%s", n.ShutdownConflict)
	}
}

// shutdownsToYieldTo returns the shutdowns on the roll's other nodes that come before a node's own: all that have
// begun, and those that the earlier nodes have yet to begin. A node that has begun its own does not yield to the
// latter, which may be waiting for it.
func (p *Planner) shutdownsToYieldTo(hasBegun bool) []Shutdown {
	shutdowns := p.recordedShutdowns(p.hints.OtherNodes())
	for i, o := range slices.Concat(p.hints.OutEarlier, p.hints.OutLater) {
		goesFirst := i < len(p.hints.OutEarlier) && !hasBegun
		for _, shutdown := range o.Shutdowns {
			if shutdown.begun || goesFirst {
				shutdowns = append(shutdowns, shutdown)
			}
		}
	}
	return shutdowns
}

// shutdownConflict names one of a node's VMs and one of another's that must not be down together, or returns "".
func shutdownConflict(s *cluster.Snapshot, own, others []Shutdown) string {
	return cmp.Or(antiAffinityConflict(s, own, others), orderConflict(own, others))
}

// antiAffinityConflict names one of a node's VMs and one of another's that a required anti-affinity keeps apart. It
// returns "" if there are none.
func antiAffinityConflict(s *cluster.Snapshot, own, others []Shutdown) string {
	if len(others) == 0 {
		return ""
	}
	ownRules := make([]fit.AntiAffinity, len(own))
	for i, shutdown := range own {
		ownRules[i] = fit.AntiAffinityOf(s, shutdown.pod)
	}
	for _, other := range others {
		otherRules := fit.AntiAffinityOf(s, other.pod)
		for i, shutdown := range own {
			if shutdown.vm != other.vm && ownRules[i].KeepsApart(otherRules) {
				return describeDownTogether(shutdown, other) + ", and a required anti-affinity keeps the two apart"
			}
		}
	}
	return ""
}

// orderConflict names one of a node's VMs and one of another's whose orders differ. It returns "" if there are none.
func orderConflict(own, others []Shutdown) string {
	for _, other := range others {
		for _, shutdown := range own {
			if shutdown.order != other.order {
				return fmt.Sprintf("%s, so their %s (%d and %d) could not be kept",
					describeDownTogether(shutdown, other), OrderAnnotation, shutdown.order, other.order)
			}
		}
	}
	return ""
}

func describeDownTogether(own, other Shutdown) string {
	return fmt.Sprintf("VM %s would be down together with %s of %s", own.vm, other.vm, other.node)
}
