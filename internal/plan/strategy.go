package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// decideVMs gives every VM that is still open its action. The room that there is
// goes by rank, and what cannot migrate may then go down.
func (d *drain) decideVMs() {
	var movers, others, stayers []*VM
	for _, vm := range VMsInOrder(d.nodes) {
		readOrder(vm)
		if vm.Action == "" {
			d.applyStrategy(vm)
		}
		if vm.Action == "" && vm.consent.migrate {
			movers = append(movers, vm)
		} else if vm.Action == "" {
			others = append(others, vm)
		}
	}
	if len(movers) > 0 {
		d.placeMigrations(movers, d.roomForRestarts(others))
	}
	for _, n := range d.nodes {
		sortVMs(n.VMs)
		for _, vm := range n.VMs {
			if vm.Action == "" {
				stayers = append(stayers, vm)
			}
		}
	}
	d.decideShutdowns(stayers)
	d.holdVMsToApproval(stayers)
}

// applyStrategy is the table of strategies. It settles a VM, or leaves it with
// its consent and, if it is not to migrate, with the reason for that.
func (d *drain) applyStrategy(vm *VM) {
	strategy := d.snapshot.EvictionStrategy(vm.VMI)
	migration := d.snapshot.ActiveMigration(vm.VMI)
	vm.consent = d.options.consentTo(vm)
	asked := onDrain(vm)
	switch {
	case migration != nil && migration.IsDecentralizedSource() && asked != "block":
		// No node here is its target, and it need not be migratable, since its disks are copied too.
		vm.await(report.VMMigrate, report.ReasonAdopted, "migration %s is sending it to another cluster or namespace",
			migration.Name)
		vm.Exported = true
	case asked != "":
		d.applyAnnotation(vm, asked)
	case strategy == virtv1.EvictionStrategyExternal && d.lostClaim(vm) == nil: // Its controller would not look.
		vm.decide(report.VMHandover, report.ReasonExternal,
			"its eviction strategy is External: its own controller is asked to move it")
	case d.hasNoStrategy(vm):
		vm.consent.migrate = true
		vm.consent.restart = true
	case strategy == virtv1.EvictionStrategyNone:
		vm.consent.migrate = d.options.MigrateAll
		vm.consent.restart = true
		vm.Why = report.Why{Reason: report.ReasonStrategyNone, Message: "its eviction strategy is None"}
	case strategy == virtv1.EvictionStrategyLiveMigrateIfPossible:
		vm.consent.restart = vm.consent.restart || !vm.VMI.IsMigratable()
	}
	if vm.Action != "" {
		return
	}
	if migration != nil {
		vm.AdoptedOnly = !vm.consent.migrate
		vm.consent.migrate = true
	}
	if d.hints.Migrating.Has(vm.UID) {
		vm.consent = consent{migrate: true, final: true}
	}
	if vm.consent.migrate {
		d.checkMigratable(vm, migration)
	}
}

// hasNoStrategy reports whether a VMI's None is only what KubeVirt writes where neither the VM nor the cluster
// names a strategy. Nobody has then asked for a reboot. Without a VM, nothing tells that from an explicit None.
func (d *drain) hasNoStrategy(vm *VM) bool {
	if vm.Owner == nil || vm.Owner.Spec.Template == nil ||
		d.snapshot.EvictionStrategy(vm.VMI) != virtv1.EvictionStrategyNone {
		return false
	}
	return vm.Owner.Spec.Template.Spec.EvictionStrategy == nil && d.snapshot.KubeVirtConfig().EvictionStrategy == nil
}

func (d *drain) checkMigratable(vm *VM, migration *cluster.Migration) {
	var target *corev1.Pod
	if migration != nil {
		target = d.snapshot.TargetPod(vm.VMI, migration)
	}
	condition := cluster.Migratable(vm.VMI)
	o := d.obstacleToTarget(vm)
	switch {
	case target != nil && target.Spec.NodeName != "" && !cluster.Finished(target):
		vm.Target = target.Spec.NodeName
		vm.Successor = fit.Prediction{Pod: target}
		vm.decide(report.VMMigrate, report.ReasonAdopted, "migration %s is under way", migration.Name)
		d.forecast.Remove(vm.Launcher)
	case o != nil:
		vm.consent.migrate = false
		vm.Why = report.Why{
			Reason:   o.reason,
			Message:  "no target pod could start, since " + o.text,
			Remedies: remedy.Of(o.fix),
		}
	case condition == nil:
		vm.await(report.VMMigrate, report.ReasonStarting, "KubeVirt has yet to say whether it can migrate")
	case condition.Status != corev1.ConditionTrue:
		vm.consent.migrate = false
		vm.Why = report.Why{
			Reason: report.ReasonNotMigratable,
			Message: fmt.Sprintf("it cannot live-migrate (%s)",
				cmp.Or(strings.TrimPrefix(condition.Message, "cannot migrate VMI: "), condition.Reason)),
		}
		if prose := lastingRemedy(condition.Reason); prose != "" {
			vm.Remedies = remedy.Of(remedy.Say("%s", prose))
		}
	}
}

// onDrain returns the annotation in force. A block counts on either object.
func onDrain(vm *VM) string {
	asked := vm.VMI.Annotations[lifecycle.OnDrainAnnotation]
	if vm.Owner != nil && (asked == "" || vm.Owner.Annotations[lifecycle.OnDrainAnnotation] == "block") {
		return vm.Owner.Annotations[lifecycle.OnDrainAnnotation]
	}
	return asked
}

func (d *drain) applyAnnotation(vm *VM, asked string) {
	vm.consent = consent{migrate: asked == "migrate", restart: asked == "restart", stop: asked == "stop", final: true}
	vm.Why = report.Why{
		Reason:  report.ReasonAnnotated,
		Message: fmt.Sprintf("it is annotated %s=%s", lifecycle.OnDrainAnnotation, asked),
	}
	if vm.consent != (consent{final: true}) {
		return
	}
	vm.Action = report.VMBlocked
	if asked != "block" {
		vm.Reason = report.ReasonInvalidAnnotation
		vm.Message = vm.Message + ", which is none of migrate, restart, stop and block"
	}
	resource := "vmi"
	if vm.Owner != nil && vm.Owner.Annotations[lifecycle.OnDrainAnnotation] == asked {
		resource = "vm"
	}
	vm.Remedies = remedy.Of(remedy.Say("if its owner agrees").
		Kubectl("annotate", resource, vm.Name, "-n", vm.Namespace, lifecycle.OnDrainAnnotation+"-"))
}

func givenUp(options *Options, vmi *cluster.VMI) bool {
	return slices.Contains(options.DiscardVMs, types.NamespacedName{Namespace: vmi.Namespace, Name: vmi.Name})
}

// lastingRemedy says how to make a VM migratable, given KubeVirt's reason why it is not.
func lastingRemedy(reason string) string {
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
