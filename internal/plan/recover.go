package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Recover plans the starting of a dead node's VMs elsewhere. It leaves to the caller whether the node is dead.
func (p *Planner) Recover(name string) *Node {
	s := p.snapshot
	free := p.newCapacity([]string{name})
	p.reserveForDownVMs(free, []string{name})
	n := &Node{Name: name, object: s.Node(name)}
	if n.object == nil {
		n.Warn("the node has been deleted, so nothing can show whether it still runs")
	} else {
		blockIfUnreadable(n)
	}
	addVMsThatDiedWith(s, n)
	addVMsOfEarlierRuns(s, n)
	for _, vm := range n.VMs {
		vm.Order, _ = Order(vm.Owner, vm.VMI) // An invalid annotation must not keep a VM from being brought back.
	}

	lost := cluster.Filter(n.VMs, (*VM).undecided)
	decideAfterNodeLoss(s, free, lost)
	for _, vm := range lost {
		if vm.Action == report.VMRestart && lifecycle.RunStrategy(vm.Owner) == virtv1.RunStrategyManual {
			vm.Message = "run strategy Manual: it is started once its pod is gone"
		}
		if n.object != nil && toleratesOutOfService(vm.Launcher, s.Now) {
			decideStuckOnNode(vm)
		}
	}
	slices.SortStableFunc(n.VMs, func(a, b *VM) int { return cmp.Compare(a.Order, b.Order) })
	blockPreemption(n)
	warnOfOtherDeadNodes(s, n)
	return n
}

// blockIfUnreadable blocks a node whose undo record or note cannot be read.
func blockIfUnreadable(n *Node) {
	_, unreadable := undo.ReadNode(n.object)
	if unreadable == nil {
		_, unreadable = undo.ReadNote(n.object)
	}
	if unreadable != nil {
		n.Block(unreadable.Why("node", n.object))
	}
}

// addVMsThatDiedWith lists the VMs that were running on a node when it died. They are left undecided, unless they were
// being stopped.
func addVMsThatDiedWith(s *cluster.Snapshot, n *Node) {
	for _, vmi := range lifecycle.RunningWhenNodeDied(s, n.Name) {
		vm := newVM(s, n, vmi.Namespace, vmi.Name, vmi)
		vm.Launcher = s.Launcher(vmi)
		stopping := cluster.Terminating(vmi)
		if vm.Owner != nil {
			stopping = lifecycle.WantedOff(vm.Owner)
		}
		if stopping {
			vm.decideUnderway(report.VMStop, report.ReasonShuttingDown, "it was being stopped, and stays off")
		}
		n.VMs = append(n.VMs, vm)
	}
}

// addVMsOfEarlierRuns lists the VMs that a drain or a recovery of a node has yet to bring back, unless they are listed
// already.
func addVMsOfEarlierRuns(s *cluster.Snapshot, n *Node) {
	withoutVMI := func(namespace, name string) *VM {
		vm := newVM(s, n, namespace, name, nil)
		vm.Owner = s.VMs.Get(namespace, name)
		return vm
	}
	addOnce := func(vm *VM) {
		if !slices.ContainsFunc(n.VMs, func(other *VM) bool { return other.Ref() == vm.Ref() }) {
			n.VMs = append(n.VMs, vm)
		}
	}
	for _, owner := range undo.DownVMs(s, n.Name) {
		vm := withoutVMI(owner.Namespace, owner.Name)
		if record, _ := undo.ReadVM(owner); record.Intent == undo.Stop {
			vm.decideUnderway(report.VMStop, report.ReasonResumed, "a drain has stopped it until the node is restored")
		} else {
			vm.decideUnderway(report.VMRestart, report.ReasonResumed, "it is starting")
		}
		addOnce(vm)
	}
	for _, noted := range undo.Noted(s, n.Name) {
		vm := withoutVMI(noted.Namespace, noted.Name)
		if noted.VM == "" {
			vm.decide(report.VMStop, report.ReasonNotRestartable,
				"it was lost with the node, and can never be started again")
			addOnce(vm)
		} else if lifecycle.StateOfNoted(s, n.Name, noted) != lifecycle.NotedSettled {
			vm.decideUnderway(report.VMRestart, report.ReasonResumed, "it is starting")
			addOnce(vm)
		}
	}
}

// toleratesOutOfService reports whether a pod, which may be nil, would stay on its node in spite of the out-of-service
// taint.
func toleratesOutOfService(pod *corev1.Pod, now time.Time) bool {
	if pod == nil || cluster.Terminating(pod) {
		return false
	}
	_, deletes := taintDeletesAt(pod, *undo.OutOfService(), now)
	return !deletes
}

// decideStuckOnNode says that a VM stays off until someone deletes its launcher.
func decideStuckOnNode(vm *VM) {
	vm.decide(report.VMStop, report.ReasonTaintTolerated,
		"its pod tolerates the out-of-service taint, so Kubernetes will not give it up")
	vm.Target = ""
	vm.Remedies = remedy.List(remedy.Advise("once the node is tainted").
		Kubectl("delete", "pod", vm.Launcher.Name, "-n", vm.Namespace, "--wait=false"))
}

// blockPreemption blocks the recovery of a node if one of its VMs would push another VM out. It is not enough to leave
// that VM alone: once the node is tainted, KubeVirt starts most VMs by itself.
func blockPreemption(n *Node) {
	for _, vm := range n.VMs {
		if vm.Reason != report.ReasonPreemption {
			continue
		}
		why := vm.Why
		why.Message = fmt.Sprintf("VM %s would be started again, and %s", vm.Ref(), why.Message)
		why.Remedies = remedy.Append(why.Remedies, remedy.Advise("or stop VM %s, so that it stays off", vm.Ref()))
		n.Block(why)
	}
}

// warnOfOtherDeadNodes warns if other nodes are not Ready either, and no maintenance explains that.
func warnOfOtherDeadNodes(s *cluster.Snapshot, n *Node) {
	var down []string
	for _, other := range s.Nodes {
		dead := !cluster.NodeReady(other) && !undo.InMaintenance(s, other)
		if dead && other != n.object {
			down = append(down, other.Name)
		}
	}
	if len(down) > 0 {
		n.Warn("not Ready either: %s. When several nodes go at once, suspect the network, "+
			"and that their guests still run", text.ShortList(down))
	}
}

// VMsToNote returns the entries that a recovery writes in its node's note: one for each VM that it finds there, but for
// those that a replica set replaces. An entry has no VM if that can never be started again.
func (n *Node) VMsToNote() []undo.NotedVM {
	var noted []undo.NotedVM
	for _, vm := range n.VMs {
		foundNow := vm.VMI != nil && !vm.Underway
		if !foundNow || vm.Replicated() {
			continue
		}
		entry := undo.NotedVM{Namespace: vm.Namespace, Name: vm.Name, VMI: vm.UID}
		if !vm.NeverStartable() {
			entry.VM = vm.Owner.UID
		}
		if vm.Launcher != nil {
			entry.Pod = vm.Launcher.UID
		}
		noted = append(noted, entry)
	}
	return noted
}
