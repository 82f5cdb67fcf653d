package plan

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// ShutdownRemedies offers the annotation that has a VM restarted, or else stopped, in place of migrations that keep
// failing. It offers only what gets the VM through a trial plan of the nodes. mayRestart is false if a new pod is
// known not to start elsewhere.
func ShutdownRemedies(s *cluster.Snapshot, options *Options, nodes []string, vm *VM, mayRestart bool) []remedy.Remedy {
	works := func(action report.VMAction) bool {
		trial := New(withOnDrain(s, vm, action), options, Hints{}).Verdicts(nodes...)
		return slices.ContainsFunc(VMsInOrder(trial), func(other *VM) bool {
			return other.UID == vm.UID && other.Action == action
		})
	}
	if mayRestart && works(report.VMRestart) {
		return onDrainRemedy(vm, report.VMRestart, "if its owner agrees, have it rebooted on another node instead")
	}
	if works(report.VMStop) {
		return onDrainRemedy(vm, report.VMStop, "if its owner agrees, have it kept off until the restore instead")
	}
	return nil
}

// onDrainRemedy returns the command that annotates a VM with an action.
func onDrainRemedy(vm *VM, action report.VMAction, advice string) []remedy.Remedy {
	resource := "vm"
	if mustAnnotateVMI(vm) {
		resource = "vmi"
	}
	annotation := lifecycle.OnDrainAnnotation + "=" + string(action)
	return []remedy.Remedy{
		remedy.Advise("%s", advice).Kubectl("annotate", resource, vm.Name, "-n", vm.Namespace, annotation,
			"--overwrite"),
	}
}

// mustAnnotateVMI reports whether there is no VirtualMachine to annotate, or the VMI's annotation would outrank it.
func mustAnnotateVMI(vm *VM) bool {
	return vm.Owner == nil || metav1.HasAnnotation(vm.VMI.ObjectMeta, lifecycle.OnDrainAnnotation)
}

// withOnDrain returns the snapshot as it would be with a VM annotated with an action.
func withOnDrain(s *cluster.Snapshot, vm *VM, action report.VMAction) *cluster.Snapshot {
	if mustAnnotateVMI(vm) {
		vmi := vm.VMI.DeepCopy()
		metav1.SetMetaDataAnnotation(&vmi.ObjectMeta, lifecycle.OnDrainAnnotation, string(action))
		return s.With(map[cluster.Object]cluster.Object{vm.VMI: vmi})
	}
	owner := vm.Owner.DeepCopy()
	metav1.SetMetaDataAnnotation(&owner.ObjectMeta, lifecycle.OnDrainAnnotation, string(action))
	return s.With(map[cluster.Object]cluster.Object{vm.Owner: owner})
}
