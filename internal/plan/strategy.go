package plan

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// vmDecider gives the undecided VMs of a drain their actions, and takes what they need from the free capacity.
type vmDecider struct {
	*Planner
	capacity
	nodes []*Node
	ranks ranking
	// unsized names a restarting VM whose size is unknown, if there is one. No other may restart until it has a node.
	unsized string
}

// decideAll first places the migrations, while keeping room for the VMs that will restart. Those that cannot migrate
// are then restarted, stopped or blocked.
func (d vmDecider) decideAll() {
	var toMigrate, others []*VM
	for _, vm := range VMsInOrder(d.nodes) {
		applyOrderAnnotation(vm)
		if vm.undecided() {
			d.applyStrategy(vm)
		}
		if !vm.undecided() {
			continue
		}
		if vm.consent.migrate {
			toMigrate = append(toMigrate, vm)
		} else {
			others = append(others, vm)
		}
	}
	if len(toMigrate) > 0 {
		d.placeMigrations(toMigrate, d.tentativeRestarts(others))
	}

	var remaining []*VM
	for _, n := range d.nodes {
		sortVMs(n.VMs)
		remaining = append(remaining, cluster.Filter(n.VMs, (*VM).undecided)...)
	}
	d.decideShutdowns(remaining)
	d.approval.blockShutdowns(remaining)
}

// readStrategy reads a VM's annotation and eviction strategy. It either decides on the VM, or sets its consent
// and, if it is not to migrate, the reason for that.
func (p *Planner) readStrategy(vm *VM) {
	strategy := p.snapshot.EvictionStrategy(vm.VMI)
	migration := p.snapshot.ActiveMigration(vm.VMI)
	isExported := migration != nil && migration.IsDecentralizedSource()
	annotation := onDrain(vm)
	vm.consent = p.options.consentTo(vm.Namespace, vm.Name)
	switch {
	case isExported && annotation != "block":
		// No node here is its target, and it need not be migratable, since its disks are copied too.
		vm.decideUnderway(report.VMMigrate, report.ReasonAdopted,
			"migration %s is sending it to another cluster or namespace", migration.Name)
		vm.Exported = true
	case annotation != "":
		applyAnnotation(vm, annotation)
	// An external controller would not notice that a shutdown loses a disk.
	case strategy == virtv1.EvictionStrategyExternal && lostClaim(p.snapshot, vm) == nil:
		vm.decide(report.VMHandover, report.ReasonExternal,
			"its eviction strategy is External: its own controller is asked to move it")
	case hasNoStrategy(p.snapshot, vm):
		vm.consent.migrate = true
		vm.consent.restart = true
	case strategy == virtv1.EvictionStrategyNone:
		vm.consent.migrate = p.options.MigrateAll
		vm.consent.restart = true
		vm.Why = report.Why{Reason: report.ReasonStrategyNone, Message: "its eviction strategy is None"}
	case strategy == virtv1.EvictionStrategyLiveMigrateIfPossible && !vm.VMI.IsMigratable():
		vm.consent.restart = true
	}
}

// applyStrategy is readStrategy, followed by what the VM's migration, or an obstacle to one, changes about that.
func (d vmDecider) applyStrategy(vm *VM) {
	d.readStrategy(vm)
	if !vm.undecided() {
		return
	}
	migration := d.snapshot.ActiveMigration(vm.VMI)
	if migration != nil {
		vm.AdoptedOnly = !vm.consent.migrate
		vm.consent.migrate = true
	}
	if d.hints.Migrating.Has(vm.UID) {
		vm.consent = consent{migrate: true, final: true}
	}
	if d.hints.Room.restarts.Has(vm.UID) {
		vm.consent.stop = false
	}
	if vm.consent.migrate {
		d.adoptOrRuleOutMigration(vm, migration)
	}
}

// hasNoStrategy reports whether a VMI's None is only what KubeVirt writes where neither the VM nor the cluster
// names a strategy. Nobody has then asked for a reboot. Without a VM, nothing tells that from an explicit None.
func hasNoStrategy(s *cluster.Snapshot, vm *VM) bool {
	hasTemplate := vm.Owner != nil && vm.Owner.Spec.Template != nil
	if !hasTemplate || s.EvictionStrategy(vm.VMI) != virtv1.EvictionStrategyNone {
		return false
	}
	return vm.Owner.Spec.Template.Spec.EvictionStrategy == nil && s.KubeVirtConfig().EvictionStrategy == nil
}

// adoptOrRuleOutMigration adopts a migration, which may be nil, if it has a target node already. Otherwise it
// withdraws the VM's consent to migrate if that could not work, and says why.
func (d vmDecider) adoptOrRuleOutMigration(vm *VM, migration *cluster.Migration) {
	target := targetPodOf(d.snapshot, vm.VMI)
	hasTargetNode := target != nil && target.Spec.NodeName != "" && !cluster.Finished(target)
	if hasTargetNode {
		vm.Target = target.Spec.NodeName
		vm.Successor = fit.Prediction{Pod: target}
		vm.decide(report.VMMigrate, report.ReasonAdopted, "migration %s is under way", migration.Name)
		d.forecast.Remove(vm.Launcher)
		return
	}
	o := obstacleToTarget(d.snapshot, vm)
	condition := cluster.Migratable(vm.VMI)
	switch {
	case o != nil:
		vm.consent.migrate = false
		vm.Why = o.why("no target pod could start, since ")
	case condition == nil:
		vm.decideUnderway(report.VMMigrate, report.ReasonStarting, "KubeVirt has yet to say whether it can migrate")
	case condition.Status != corev1.ConditionTrue:
		vm.consent.migrate = false
		vm.Why = whyNotMigratable(condition)
	}
}

// whyNotMigratable words a VMI's LiveMigratable condition, which is false.
func whyNotMigratable(condition *virtv1.VirtualMachineInstanceCondition) report.Why {
	cause := cmp.Or(strings.TrimPrefix(condition.Message, "cannot migrate VMI: "), condition.Reason)
	why := report.Why{Reason: report.ReasonNotMigratable, Message: "it cannot live-migrate (" + cause + ")"}
	if advice := howToMakeMigratable(condition.Reason); advice != "" {
		why.Remedies = remedy.List(remedy.Advise("%s", advice))
	}
	return why
}

// howToMakeMigratable returns advice for KubeVirt's reason why a VM is not migratable, or "".
func howToMakeMigratable(reason string) string {
	switch reason {
	case virtv1.VirtualMachineInstanceReasonDisksNotMigratable:
		return "to make it migratable, move its disks to ReadWriteMany storage"
	case virtv1.VirtualMachineInstanceReasonInterfaceNotMigratable:
		return "to make it migratable, bind its pod network with masquerade"
	case virtv1.VirtualMachineInstanceReasonCPUModeNotMigratable:
		return "to make it migratable, give it a named CPU model"
	case virtv1.VirtualMachineInstanceReasonNoTSCFrequencyMigratable:
		return "to make it migratable, expose the nodes' TSC frequency and restart it"
	}
	return ""
}

// onDrain returns the value of the on-drain annotation that is in force, or "". The VMI's outranks the VM's, unless
// that is "block".
func onDrain(vm *VM) string {
	onVMI := vm.VMI.Annotations[lifecycle.OnDrainAnnotation]
	if vm.Owner == nil {
		return onVMI
	}
	onVM := vm.Owner.Annotations[lifecycle.OnDrainAnnotation]
	if onVMI == "" || onVM == "block" {
		return onVM
	}
	return onVMI
}

// applyAnnotation allows only what the value of a VM's on-drain annotation asks for. "block", or a value that is not
// known, blocks the VM.
func applyAnnotation(vm *VM, value string) {
	vm.consent = consent{final: true}
	vm.Why = report.Why{
		Reason:  report.ReasonAnnotated,
		Message: fmt.Sprintf("it is annotated %s=%s", lifecycle.OnDrainAnnotation, value),
	}
	switch value {
	case "migrate":
		vm.consent.migrate = true
	case "restart":
		vm.consent.restart = true
	case "stop":
		vm.consent.stop = true
	case "block":
		vm.Action = report.VMBlocked
		vm.Remedies = remedy.List(removeAnnotationRemedy(vm, value))
	default:
		vm.Action = report.VMBlocked
		vm.Reason = report.ReasonInvalidAnnotation
		vm.Message += ", which is none of migrate, restart, stop and block"
		vm.Remedies = remedy.List(removeAnnotationRemedy(vm, value))
	}
}

// removeAnnotationRemedy returns the command that takes the on-drain annotation off whichever object has this value.
func removeAnnotationRemedy(vm *VM, value string) remedy.Remedy {
	resource := "vmi"
	if vm.Owner != nil && vm.Owner.Annotations[lifecycle.OnDrainAnnotation] == value {
		resource = "vm"
	}
	return remedy.Advise("if its owner agrees").
		Kubectl("annotate", resource, vm.Name, "-n", vm.Namespace, lifecycle.OnDrainAnnotation+"-")
}
