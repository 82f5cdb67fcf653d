package plan

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const stillStarting = "it is still starting, and is judged once it runs"

// vmFinder lists the VMs of one node, each once.
type vmFinder struct {
	snapshot     *cluster.Snapshot
	stallTimeout time.Duration
	node         *Node
	found        map[types.NamespacedName]*VM
}

// findVMs fills in a node's VMs: every one that has a VMI, a live launcher or an undo record there. Those that simply
// run there are left undecided.
func (p *Planner) findVMs(n *Node) {
	f := vmFinder{
		snapshot:     p.snapshot,
		stallTimeout: p.options.StallTimeout,
		node:         n,
		found:        map[types.NamespacedName]*VM{},
	}
	f.addVMIs()
	f.addOtherLaunchers()
	f.addFinalizingMigrations()
	for _, owner := range p.recorded[n.Name] {
		vm, _ := f.add(owner.Namespace, owner.Name, nil, nil)
		f.resumeFromRecord(vm, owner)
	}
}

// add lists a VM, whose VMI and launcher may be nil. If it is listed already, add returns that entry unchanged.
func (f vmFinder) add(namespace, name string, vmi *cluster.VMI, pod *corev1.Pod) (vm *VM, isNew bool) {
	key := types.NamespacedName{Namespace: namespace, Name: name}
	if known, ok := f.found[key]; ok {
		return known, false
	}
	vm = newVM(f.snapshot, f.node, namespace, name, vmi)
	vm.Launcher = pod
	f.found[key] = vm
	f.node.VMs = append(f.node.VMs, vm)
	return vm, true
}

// addVMIs lists the VMIs that name the node as theirs, and have not ended.
func (f vmFinder) addVMIs() {
	for _, vmi := range f.snapshot.VMIsOn(f.node.Name) {
		if !vmi.IsFinal() {
			vm, _ := f.add(vmi.Namespace, vmi.Name, vmi, f.snapshot.Launcher(vmi))
			f.decideUnlessRunning(vm)
		}
	}
}

// decideUnlessRunning settles a VM of the node that is starting, stopping, leaving or broken.
func (f vmFinder) decideUnlessRunning(vm *VM) {
	podIsTerminating := vm.Launcher != nil && cluster.Terminating(vm.Launcher)
	switch {
	case cluster.Terminating(vm.VMI) || podIsTerminating:
		vm.decideUnderway(report.VMStop, report.ReasonShuttingDown, "it is shutting down already")
	case !vm.VMI.IsRunning():
		vm.decideUnderway(report.VMMigrate, report.ReasonStarting, stillStarting)
	case cluster.CopiedToTarget(vm.VMI):
		vm.decideUnderway(report.VMMigrate, report.ReasonLeaving,
			"it has been copied, but its VMI still names this node")
	case launcher.NoGuestAtEitherEnd(f.snapshot, vm.VMI):
		vm.decideUnderway(report.VMMigrate, report.ReasonLeaving, "%s", launcher.DescribeNoGuest(vm.VMI))
	case vm.Launcher == nil:
		vm.decideUnderway(report.VMMigrate, report.ReasonLeaving,
			"its pod has ended, but its VMI still names this node")
	case !cluster.MigrationInProgress(vm.VMI):
		f.blockIfBroken(vm)
	}
}

// blockIfBroken blocks a VM that could neither migrate nor shut down in good order.
func (f vmFinder) blockIfBroken(vm *VM) {
	if cluster.PausedByError(vm.VMI) != nil {
		vm.decide(report.VMBlocked, report.ReasonIOError,
			"it is paused by an I/O error: it cannot migrate, and a shutdown would lose the writes that it holds")
		vm.Remedies = remedy.List(remedy.Advise("mend its storage, then").
			WithCommand(remedy.ProgramVirtctl, "unpause", "vmi", vm.Name, "-n", vm.Namespace))
	}
	for _, pod := range f.snapshot.PodsOf(vm.UID) {
		if launcher.Lingers(f.snapshot, vm.VMI, pod, launcher.SourceGrace) {
			why, _ := launcher.WhyNotEnded(f.snapshot, vm.VMI, pod, launcher.SourceGrace)
			vm.decide(report.VMBlocked, report.ReasonSecondLauncher,
				"KubeVirt moves no VM that has a second launcher: %s", why.Message)
			vm.Remedies = why.Remedies
		}
	}
}

// addOtherLaunchers lists the VMs that have a live launcher on the node, but no VMI that runs there.
func (f vmFinder) addOtherLaunchers() {
	for _, pod := range f.snapshot.PodsOn(f.node.Name) {
		if !isLiveLauncher(pod) {
			continue
		}
		name := cmp.Or(pod.Annotations[virtv1.DomainAnnotation], pod.Name)
		vmi := f.snapshot.VMIOf(pod)
		if vmi != nil {
			name = vmi.Name
		}
		vm, isNew := f.add(pod.Namespace, name, vmi, pod)
		if isNew {
			f.decideOtherLauncher(vm)
		}
	}
}

// decideOtherLauncher settles a VM whose launcher is on the node while its VMI has ended, is starting, is migrating
// here or has left.
func (f vmFinder) decideOtherLauncher(vm *VM) {
	switch {
	case vm.VMI == nil || vm.VMI.IsFinal():
		vm.UID = cluster.ControllerUID(vm.Launcher)
		vm.decideUnderway(report.VMStop, report.ReasonShuttingDown,
			"it has no running VMI, but its pod %s has not ended", vm.Launcher.Name)
	case vm.VMI.Status.NodeName == "":
		vm.decideUnderway(report.VMMigrate, report.ReasonStarting, stillStarting)
	case targetPodOf(f.snapshot, vm.VMI) == vm.Launcher:
		vm.decideUnderway(report.VMMigrate, report.ReasonArriving,
			"it is migrating here from %s, and is judged once it has arrived", vm.VMI.Status.NodeName)
	default:
		why, overdue := launcher.WhyNotEnded(f.snapshot, vm.VMI, vm.Launcher, f.stallTimeout)
		vm.Action = report.VMMigrate
		if overdue {
			vm.Action = report.VMBlocked
		}
		vm.Why = why
		vm.Target = vm.VMI.Status.NodeName
		vm.Underway = true
	}
}

// addFinalizingMigrations lists the VMs that have left the node, and whose migration has yet to complete.
func (f vmFinder) addFinalizingMigrations() {
	for _, m := range f.snapshot.Migrations {
		if m.IsFinal() {
			continue
		}
		vmi := f.snapshot.VMIs.Get(m.Namespace, m.Spec.VMIName)
		finalizing := vmi != nil && vmi.IsRunning() && cluster.MigrationFinalizing(vmi)
		if !finalizing || vmi.Status.MigrationState.SourceNode != f.node.Name {
			continue
		}
		vm, isNew := f.add(vmi.Namespace, vmi.Name, vmi, nil)
		if isNew {
			vm.decideUnderway(report.VMMigrate, report.ReasonLeaving, "%s", launcher.DescribeNotFinalized(vmi))
			vm.Target = vmi.Status.NodeName
		}
	}
}

// resumeFromRecord settles a VM whose undo record shows that its restart or stop has begun.
func (f vmFinder) resumeFromRecord(vm *VM, owner *cluster.VM) {
	record, _ := undo.ReadVM(owner)
	goingDown := vm.UID == record.VMI && record.ShutdownBegun(owner, vm.VMI)
	if vm.isPresent() && !goingDown {
		return // Nothing has come of the record, so the VM is judged like any other.
	}
	vm.Owner = owner
	vm.UID = record.VMI
	if record.Intent == undo.Stop {
		vm.decideUnderway(report.VMStop, report.ReasonResumed, "stopped until the node is restored")
		vm.Done = !vm.isPresent()
		return
	}
	vm.decideUnderway(report.VMRestart, report.ReasonResumed, "it is restarting")
	if record.Intent == undo.Restart {
		vm.RestartProgress = restartProgress(f.snapshot, owner, record)
	}
	// A drain does not wait for a start that an interrupted restore left behind.
	vm.Done = record.Intent == undo.Start && !vm.isPresent()
}

func isLiveLauncher(pod *corev1.Pod) bool { return cluster.IsLauncher(pod) && !cluster.Finished(pod) }

// targetPodOf returns the target pod of a VMI's active migration, or nil.
func targetPodOf(s *cluster.Snapshot, vmi *cluster.VMI) *corev1.Pod {
	migration := s.ActiveMigration(vmi)
	if migration == nil {
		return nil
	}
	return s.TargetPod(vmi, migration)
}
