package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// recentLife is how long a sign of life counts. virt-handler's heartbeats can be over two minutes apart.
const recentLife = 3 * time.Minute

// Pulse is when a node's kubelet and its virt-handler were last heard from. Either may be zero.
type Pulse struct {
	Lease, Heartbeat time.Time
}

// After says what has been heard since another pulse, or returns "".
func (p Pulse) After(other Pulse) string {
	switch {
	case p.Lease.After(other.Lease):
		return "its kubelet renewed its Lease at " + p.Lease.UTC().Format("15:04:05 MST")
	case p.Heartbeat.After(other.Heartbeat):
		return "its virt-handler reported at " + p.Heartbeat.UTC().Format("15:04:05 MST")
	}
	return ""
}

// NoSooner returns a pulse with neither of its times before a moment.
func (p Pulse) NoSooner(moment time.Time) Pulse {
	return Pulse{slices.MaxFunc([]time.Time{p.Lease, moment}, time.Time.Compare), slices.MaxFunc([]time.Time{p.Heartbeat, moment}, time.Time.Compare)}
}

// Silence returns the latest pulse that a dead node could have.
func Silence(node *corev1.Node, now time.Time) Pulse {
	return Pulse{}.NoSooner(cluster.ReadinessChanged(node)).NoSooner(now.Add(-recentLife))
}

// Alive returns the blocker for a node that is Ready, or for which there is a sign of life. Otherwise it is nil.
func Alive(node *corev1.Node, sign string) *report.Why {
	switch {
	case cluster.NodeReady(node):
		return &report.Why{
			Reason: report.ReasonNodeAlive, Message: "the node is Ready, and a VM that was started elsewhere would run twice on one disk",
			Ways: remedy.Of(remedy.Say("to empty a live node").Run(remedy.ProgramVMDrain, node.Name)),
		}
	case sign != "":
		return &report.Why{
			Reason: report.ReasonNodeAlive, Message: "the node is not dead: " + sign + ", so its guests may still be writing to their disks",
			Ways: remedy.Of(remedy.Say("power it off and wait %s, or have --fence power it off", text.Duration(recentLife.Seconds()))),
		}
	}
	return nil
}

// NotFenced is the blocker for a recovery with nobody's word that the node is off.
func NotFenced() report.Why {
	return report.Why{
		Reason: report.ReasonNotFenced, Flag: "--powered-off",
		Message: "nothing proves that the node is off: if only its network is down, its guests still write to their disks",
		Ways: remedy.Of(remedy.Say("once you have seen that it is powered off").With("--powered-off"),
			remedy.Say("or give --fence a command that powers it off")),
	}
}

// Recover plans the starting of a dead node's VMs elsewhere. It leaves to the caller whether the node is dead.
func (p *Planner) Recover(name string) *Node {
	d := &drain{Planner: p, names: []string{name}, forecast: p.newForecast(fit.Scenario{Draining: []string{name}}), quotas: p.newQuotaUse()}
	d.reserveForRestarts()
	n := &Node{Name: name, object: p.snapshot.Node(name)}
	_, noRecord := undo.ReadNode(n.object)
	_, noNote := undo.ReadNote(n.object)
	if unreadable := cmp.Or(noRecord, noNote); unreadable != nil {
		n.Block(unreadable.Why("node", n.object))
	}
	d.findCasualties(n)
	var open []*VM
	for _, vm := range n.VMs {
		vm.Order, _ = Order(vm.Owner, vm.VMI) // Nothing keeps a VM from being brought back.
		if vm.Action == "" {
			open = append(open, vm)
		}
	}
	d.forecastLoss(open)
	for _, vm := range open {
		if vm.Action == report.VMRestart && strategyOf(vm.Owner) == virtv1.RunStrategyManual {
			vm.Message = "run strategy Manual: it is started once its pod is gone"
		}
		if _, ever := deletionTime(vm.Launcher, *undo.OutOfService(), p.snapshot.Now); !ever && vm.Launcher != nil && !cluster.Terminating(vm.Launcher) {
			vm.decide(report.VMStop, report.ReasonTaintTolerated, "its pod tolerates the out-of-service taint, so Kubernetes will not give it up")
			vm.Target, vm.Ways = "", remedy.Of(remedy.Say("once the node is tainted").Kubectl("delete", "pod", vm.Launcher.Name, "-n", vm.Namespace, "--wait=false"))
		}
	}
	slices.SortStableFunc(n.VMs, func(a, b *VM) int { return cmp.Compare(a.Order, b.Order) })
	p.warnOfOtherDeaths(n)
	return n
}

// findCasualties lists the VMs that went down with a node, and those that an earlier run has yet to bring back.
func (d *drain) findCasualties(n *Node) {
	add := func(namespace, name string, vmi *cluster.VMI) *VM {
		vm := &VM{VM: report.VM{Namespace: namespace, Name: name, Rejected: []report.Rejection{}}, From: n.Name, node: n, Owner: d.snapshot.VMs.Get(namespace, name)}
		if vmi != nil {
			vm.VMI, vm.UID, vm.MemoryBytes, vm.Owner, vm.Launcher = vmi, vmi.UID, cluster.GuestMemory(vmi), d.snapshot.VMOf(vmi), d.snapshot.Launcher(vmi)
		}
		if !slices.ContainsFunc(n.VMs, func(other *VM) bool { return other.Ref() == vm.Ref() }) {
			n.VMs = append(n.VMs, vm)
		}
		return vm
	}
	for _, vmi := range d.snapshot.VMIsOn(n.Name) {
		if vmi.IsFinal() && !failedSince(vmi, cluster.ReadinessChanged(n.object)) {
			continue
		}
		if vm := add(vmi.Namespace, vmi.Name, vmi); vm.Owner != nil && wantedOff(vm.Owner) || vm.Owner == nil && cluster.Terminating(vmi) {
			vm.await(report.VMStop, report.ReasonShuttingDown, "it was being stopped, and stays off")
		}
	}
	for _, owner := range d.recorded[n.Name] {
		if record, _ := undo.ReadVM(owner); record.Intent == undo.Stop {
			add(owner.Namespace, owner.Name, nil).await(report.VMStop, report.ReasonResumed, "a drain has stopped it until the node is restored")
		} else {
			add(owner.Namespace, owner.Name, nil).await(report.VMRestart, report.ReasonResumed, "it is starting")
		}
	}
	for _, noted := range undo.Noted(d.snapshot, n.Name) {
		if noted.VM == "" {
			add(noted.Namespace, noted.Name, nil).decide(report.VMStop, report.ReasonNotRestartable, "it was lost with the node, and can never be started again")
		} else if FateOf(d.snapshot, n.Name, noted) != Settled {
			add(noted.Namespace, noted.Name, nil).await(report.VMRestart, report.ReasonResumed, "it is starting")
		}
	}
}

func failedSince(vmi *cluster.VMI, moment time.Time) bool {
	return slices.ContainsFunc(vmi.Status.PhaseTransitionTimestamps, func(t virtv1.VirtualMachineInstancePhaseTransitionTimestamp) bool {
		return t.Phase == virtv1.Failed && !t.PhaseTransitionTimestamp.Time.Before(moment)
	})
}

func (p *Planner) warnOfOtherDeaths(n *Node) {
	var down []string
	for _, other := range p.snapshot.Nodes {
		if other != n.object && !cluster.NodeReady(other) && !undo.InMaintenance(p.snapshot, other) {
			down = append(down, other.Name)
		}
	}
	if len(down) > 0 {
		n.Warnings = append(n.Warnings, fmt.Sprintf("not Ready either: %s. When several nodes go at once, suspect the network, and that their guests still run", text.Some(down)))
	}
}

// Irrevocable reports whether a VM can never be started again.
func (vm *VM) Irrevocable() bool { return irrevocable(vm) != "" }

// ToNote returns the entries for the VMs that a recovery finds on its node. A replica set needs none.
func (n *Node) ToNote() (noted []undo.NotedVM) {
	for _, vm := range n.VMs {
		if vm.VMI == nil || vm.Underway || vm.Replicated() {
			continue
		}
		entry := undo.NotedVM{Namespace: vm.Namespace, Name: vm.Name, VMI: vm.UID}
		if !vm.Irrevocable() {
			entry.VM = vm.Owner.UID
		}
		if vm.Launcher != nil {
			entry.Pod = vm.Launcher.UID
		}
		noted = append(noted, entry)
	}
	return noted
}
