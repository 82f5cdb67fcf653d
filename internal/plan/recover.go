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
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Recover plans the starting of a dead node's VMs elsewhere. It leaves to the caller whether the node is dead.
func (p *Planner) Recover(name string) *Node {
	d := &drain{
		Planner:  p,
		names:    []string{name},
		forecast: p.newForecast(fit.Scenario{Draining: []string{name}}),
		quotas:   p.newQuotaUse(),
	}
	d.reserveForDownVMs()
	n := &Node{Name: name, object: p.snapshot.Node(name)}
	if n.object == nil {
		n.Warn("the node has been deleted, so nothing can show whether it still runs")
	} else {
		_, noRecord := undo.ReadNode(n.object)
		_, noNote := undo.ReadNote(n.object)
		if unreadable := cmp.Or(noRecord, noNote); unreadable != nil {
			n.Block(unreadable.Why("node", n.object))
		}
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
		if vm.Action == report.VMRestart && lifecycle.RunStrategy(vm.Owner) == virtv1.RunStrategyManual {
			vm.Message = "run strategy Manual: it is started once its pod is gone"
		}
		if n.object != nil && outlastsFence(vm.Launcher, p.snapshot.Now) {
			vm.decide(report.VMStop, report.ReasonTaintTolerated,
				"its pod tolerates the out-of-service taint, so Kubernetes will not give it up")
			vm.Target = ""
			vm.Remedies = remedy.Of(remedy.Say("once the node is tainted").
				Kubectl("delete", "pod", vm.Launcher.Name, "-n", vm.Namespace, "--wait=false"))
		}
	}
	slices.SortStableFunc(n.VMs, func(a, b *VM) int { return cmp.Compare(a.Order, b.Order) })
	blockPreemption(n)
	p.warnOfOtherDeaths(n)
	return n
}

// blockPreemption refuses a recovery that would push another VM out. Once the node is tainted, KubeVirt starts
// most VMs by itself.
func blockPreemption(n *Node) {
	for _, vm := range n.VMs {
		if vm.Reason != report.ReasonPreemption {
			continue
		}
		why := vm.Why
		why.Message = fmt.Sprintf("VM %s would be started again, and %s", vm.Ref(), why.Message)
		why.Remedies = remedy.Append(why.Remedies, remedy.Say("or stop VM %s, so that it stays off", vm.Ref()))
		n.Block(why)
	}
}

// outlastsFence reports whether a launcher, which may be nil, tolerates the out-of-service taint for ever.
func outlastsFence(launcher *corev1.Pod, now time.Time) bool {
	_, deleted := deletionTime(launcher, *undo.OutOfService(), now)
	return launcher != nil && !cluster.Terminating(launcher) && !deleted
}

// findCasualties lists the VMs that went down with a node, and those that an earlier run has yet to bring back.
func (d *drain) findCasualties(n *Node) {
	add := func(namespace, name string, vmi *cluster.VMI) *VM {
		vm := &VM{
			VM:    report.VM{Namespace: namespace, Name: name, Rejected: []report.Rejection{}},
			From:  n.Name,
			node:  n,
			Owner: d.snapshot.VMs.Get(namespace, name),
		}
		if vmi != nil {
			vm.VMI = vmi
			vm.UID = vmi.UID
			vm.MemoryBytes = cluster.GuestMemory(vmi)
			vm.Owner = d.snapshot.VMOf(vmi)
			vm.Launcher = d.snapshot.Launcher(vmi)
		}
		if !slices.ContainsFunc(n.VMs, func(other *VM) bool { return other.Ref() == vm.Ref() }) {
			n.VMs = append(n.VMs, vm)
		}
		return vm
	}
	for _, vmi := range lifecycle.RunningWhenNodeDied(d.snapshot, n.Name) {
		if vm := add(vmi.Namespace, vmi.Name, vmi); vm.Owner != nil && lifecycle.WantedOff(vm.Owner) ||
			vm.Owner == nil && cluster.Terminating(vmi) {
			vm.await(report.VMStop, report.ReasonShuttingDown, "it was being stopped, and stays off")
		}
	}
	for _, owner := range undo.DownVMs(d.snapshot, n.Name) {
		if record, _ := undo.ReadVM(owner); record.Intent == undo.Stop {
			add(owner.Namespace, owner.Name, nil).await(report.VMStop, report.ReasonResumed,
				"a drain has stopped it until the node is restored")
		} else {
			add(owner.Namespace, owner.Name, nil).await(report.VMRestart, report.ReasonResumed, "it is starting")
		}
	}
	for _, noted := range undo.Noted(d.snapshot, n.Name) {
		if noted.VM == "" {
			add(noted.Namespace, noted.Name, nil).decide(report.VMStop, report.ReasonNotRestartable,
				"it was lost with the node, and can never be started again")
		} else if lifecycle.StateOfNoted(d.snapshot, n.Name, noted) != lifecycle.NotedSettled {
			add(noted.Namespace, noted.Name, nil).await(report.VMRestart, report.ReasonResumed, "it is starting")
		}
	}
}

func (p *Planner) warnOfOtherDeaths(n *Node) {
	var down []string
	for _, other := range p.snapshot.Nodes {
		if other != n.object && !cluster.NodeReady(other) && !undo.InMaintenance(p.snapshot, other) {
			down = append(down, other.Name)
		}
	}
	if len(down) > 0 {
		n.Warnings = append(n.Warnings,
			fmt.Sprintf("not Ready either: %s. When several nodes go at once, suspect the network, "+
				"and that their guests still run", text.Some(down)))
	}
}

// Irrevocable reports whether a VM can never be started again.
func (vm *VM) Irrevocable() bool { return lifecycle.WhyNeverStartable(vm.Owner, vm.VMI) != "" }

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
