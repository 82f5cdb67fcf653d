package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// VM is the decision about one virtual machine.
type VM struct {
	report.VM
	// From is the node that it is to leave.
	From string
	// UID is that of the VMI that is, or was, on the node.
	UID types.UID
	// VMI and Launcher are nil once they are gone. Owner is nil for a bare VMI.
	VMI      *cluster.VMI
	Launcher *corev1.Pod
	Owner    *cluster.VM
	// Underway is set if there is nothing to do but wait. Why says for what.
	Underway bool

	// AdoptedOnly is set if it migrates only because someone else has begun that.
	AdoptedOnly bool
	// Exported is set if that migration is to another cluster or namespace.
	Exported bool
	// After names the snapshot, restore or backup that has to end before a shutdown, if there is one.
	After string
	// AfterPod names a pod that has to end, and free its room, before a restart. It is empty if there is none.
	AfterPod string
	// Behind names a VM that has to take its room before this one is restarted, if there is one.
	Behind string
	// Follows is a VM that has to be gone, or back, before this one goes down. It is zero if there is none.
	Follows report.Object
	// Awaited is set on a restart under way that has to end with the VM Ready, since another follows it.
	Awaited bool
	// Comeback says how far a restart under way has come.
	Comeback Comeback
	// StrayRecord is set if it does not migrate, and has a record that no node vouches for.
	StrayRecord bool

	// Successor is the pod that is forecast to run the VM on Target.
	Successor fit.Prediction
	// Steer is the node selector to add to a migration, if it needs one.
	Steer map[string]string
	// QuotaSlots is how many more target pods the namespace's quota admits now.
	QuotaSlots int

	node    *Node
	consent consent
	// stays is set if it does not migrate. With the next three, it says which flags are worth trying.
	stays, onlyLacksConsent, discardable, restartOffered bool
	discarded                                            bool
	// crowded is set if other VMs have got the room that it could have used.
	crowded bool
	// turn is its place among the drain's turns, if it goes down.
	turn int
	// evictedAt is when a NoExecute taint will delete the launcher, or zero.
	evictedAt time.Time
}

// ShutsDown reports whether the VM is still to be restarted or stopped by us.
func (vm *VM) ShutsDown() bool {
	return !vm.Underway && (vm.Action == report.VMRestart || vm.Action == report.VMStop)
}

// Moves reports whether the VM has to be seen off the node before any is shut down.
func (vm *VM) Moves() bool { return vm.Action != report.VMRestart && vm.Action != report.VMStop }

// Migrates reports whether the VM is to be live-migrated.
func (vm *VM) Migrates() bool { return vm.Action == report.VMMigrate }

// Arrived reports whether the VM's migration has completed, so that only its old pod is left on the node.
func (vm *VM) Arrived() bool {
	return vm.Reason == report.ReasonLeaving && vm.VMI.Status.NodeName != vm.From && !cluster.Finalizing(vm.VMI)
}

// Threatened reports whether a NoExecute taint will delete the VM's launcher.
func (vm *VM) Threatened() bool { return !vm.evictedAt.IsZero() }

// Detached returns a copy that does not keep the rest of its plan, and so its snapshot, in memory.
func (vm *VM) Detached() *VM {
	detached := *vm
	detached.node = nil
	return &detached
}

func (vm *VM) decide(action report.VMAction, reason report.Reason, format string, args ...any) {
	vm.Action = action
	vm.Why = report.Why{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func (vm *VM) await(action report.VMAction, reason report.Reason, format string, args ...any) {
	vm.decide(action, reason, format, args...)
	vm.Underway = true
}

// findVMs lists every VM that has anything on a node: a VMI, a live launcher or
// a record. It leaves the action open for those that simply run there.
func (d *drain) findVMs(n *Node) {
	byName := map[report.Object]*VM{}
	add := func(namespace, name string, vmi *cluster.VMI, launcher *corev1.Pod) *VM {
		vm := &VM{
			VM:       report.VM{Namespace: namespace, Name: name, Rejected: []report.Rejection{}},
			VMI:      vmi,
			Launcher: launcher,
			From:     n.Name,
			node:     n,
		}
		if byName[vm.Ref()] != nil {
			return nil
		}
		if vmi != nil {
			vm.UID = vmi.UID
			vm.MemoryBytes = cluster.GuestMemory(vmi)
			vm.Owner = d.snapshot.VMOf(vmi)
		}
		byName[vm.Ref()] = vm
		n.VMs = append(n.VMs, vm)
		return vm
	}
	for _, vmi := range d.snapshot.VMIsOn(n.Name) {
		if !vmi.IsFinal() {
			d.describeResident(add(vmi.Namespace, vmi.Name, vmi, d.snapshot.Launcher(vmi)))
		}
	}
	for _, pod := range d.snapshot.PodsOn(n.Name) {
		if !cluster.IsLauncher(pod) || cluster.Finished(pod) {
			continue
		}
		name := cmp.Or(pod.Annotations[virtv1.DomainAnnotation], pod.Name)
		vmi := d.snapshot.VMIOf(pod)
		if vmi != nil {
			name = vmi.Name
		}
		if vm := add(pod.Namespace, name, vmi, pod); vm != nil {
			d.describeOtherLauncher(vm)
		}
	}
	for _, vmi := range finalizingFrom(d.snapshot, n.Name) {
		if vm := add(vmi.Namespace, vmi.Name, vmi, nil); vm != nil {
			vm.await(report.VMMigrate, report.ReasonLeaving, "%s", launcher.NotFinalized(vmi))
			vm.Target = vmi.Status.NodeName
		}
	}
	for _, owner := range d.recorded[n.Name] {
		add(owner.Namespace, owner.Name, nil, nil)
		d.describeRecorded(byName[report.Object{Kind: report.KindVM, Namespace: owner.Namespace, Name: owner.Name}],
			owner)
	}
}

func (d *drain) describeResident(vm *VM) {
	switch {
	case cluster.Terminating(vm.VMI) || vm.Launcher != nil && cluster.Terminating(vm.Launcher):
		vm.await(report.VMStop, report.ReasonShuttingDown, "it is shutting down already")
	case !vm.VMI.IsRunning():
		vm.await(report.VMMigrate, report.ReasonStarting, "it is still starting, and is judged once it runs")
	case cluster.Landed(vm.VMI):
		vm.await(report.VMMigrate, report.ReasonLeaving, "it has been copied, but its VMI still names this node")
	case launcher.NoGuestAtEitherEnd(d.snapshot, vm.VMI):
		vm.await(report.VMMigrate, report.ReasonLeaving, "%s", launcher.DescribeNoGuest(vm.VMI))
	case vm.Launcher == nil:
		vm.await(report.VMMigrate, report.ReasonLeaving, "its pod has ended, but its VMI still names this node")
	case !cluster.InTransit(vm.VMI):
		d.checkHealth(vm)
	}
}

// checkHealth blocks a VM that could neither migrate nor shut down in good order.
func (d *drain) checkHealth(vm *VM) {
	if cluster.PausedByError(vm.VMI) != nil {
		vm.decide(report.VMBlocked, report.ReasonIOError,
			"it is paused by an I/O error: it cannot migrate, and a shutdown would lose the writes that it holds")
		vm.Remedies = remedy.Of(remedy.Say("mend its storage, then").
			Run(remedy.ProgramVirtctl, "unpause", "vmi", vm.Name, "-n", vm.Namespace))
	}
	for _, pod := range d.snapshot.PodsOf(vm.UID) {
		if launcher.Lingers(d.snapshot, vm.VMI, pod, launcher.SourceGrace) {
			why, _ := launcher.NotEnded(d.snapshot, vm.VMI, pod, launcher.SourceGrace)
			vm.decide(report.VMBlocked, report.ReasonSecondLauncher,
				"KubeVirt moves no VM that has a second launcher: %s", why.Message)
			vm.Remedies = why.Remedies
		}
	}
}

// describeOtherLauncher is for a live launcher whose VMI does not run on the node.
func (d *drain) describeOtherLauncher(vm *VM) {
	if vm.VMI == nil || vm.VMI.IsFinal() {
		vm.UID = cluster.ControllerUID(vm.Launcher)
		vm.await(report.VMStop, report.ReasonShuttingDown, "it has no running VMI, but its pod %s has not ended",
			vm.Launcher.Name)
		return
	}
	migration := d.snapshot.ActiveMigration(vm.VMI)
	switch {
	case vm.VMI.Status.NodeName == "":
		vm.await(report.VMMigrate, report.ReasonStarting, "it is still starting, and is judged once it runs")
	case migration != nil && d.snapshot.TargetPod(vm.VMI, migration) == vm.Launcher:
		vm.await(report.VMMigrate, report.ReasonArriving,
			"it is migrating here from %s, and is judged once it has arrived", vm.VMI.Status.NodeName)
	default:
		why, alarm := launcher.NotEnded(d.snapshot, vm.VMI, vm.Launcher, d.options.StallTimeout)
		vm.Action = report.VMMigrate
		vm.Why = why
		vm.Target = vm.VMI.Status.NodeName
		vm.Underway = true
		if alarm {
			vm.Action = report.VMBlocked
		}
	}
}

// describeRecorded picks up a restart or a stop that was begun earlier.
func (d *drain) describeRecorded(vm *VM, owner *cluster.VM) {
	record, _ := undo.ReadVM(owner)
	present := vm.VMI != nil || vm.Launcher != nil
	if present && (vm.UID != record.VMI || !record.Begun(owner, vm.VMI)) {
		return // Nothing has come of the record, so the VM is judged like any other.
	}
	vm.Owner = owner
	vm.UID = record.VMI
	if record.Intent == undo.Stop {
		vm.await(report.VMStop, report.ReasonResumed, "stopped until the node is restored")
		vm.Done = !present
		return
	}
	vm.await(report.VMRestart, report.ReasonResumed, "it is restarting")
	if record.Intent == undo.Restart {
		vm.Comeback = comebackOf(d.snapshot, owner, record)
	}
	// A start that an interrupted restore left waiting is none of a drain's business.
	vm.Done = record.Intent == undo.Start && !present
}

// VMsInOrder returns the VMs of several nodes in the order in which they should go.
func VMsInOrder(nodes []*Node) []*VM {
	var vms []*VM
	for _, n := range nodes {
		vms = append(vms, n.VMs...)
	}
	sortVMs(vms)
	return vms
}

// sortVMs puts first those that a taint is about to kill, then the longest copies.
func sortVMs(vms []*VM) {
	rank := func(vm *VM) int {
		switch {
		case vm.Threatened():
			return 0
		case vm.Reason == report.ReasonBestEffort:
			return 2
		}
		return 1
	}
	size := func(vm *VM) int64 {
		if vm.VMI == nil {
			return 0
		}
		return cluster.CopySize(vm.VMI)
	}
	slices.SortStableFunc(vms, func(a, b *VM) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), a.evictedAt.Compare(b.evictedAt), cmp.Compare(size(b), size(a)),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
}
