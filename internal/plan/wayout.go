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
	var remedies []remedy.Remedy
	offer := func(action report.VMAction, prose string) {
		resource, trial := withOnDrain(s, vm, action)
		if !slices.ContainsFunc(VMsInOrder(New(trial, options, Hints{}).decide(nodes).nodes), func(other *VM) bool {
			return other.UID == vm.UID && other.Action == action
		}) {
			return
		}
		value := lifecycle.OnDrainAnnotation + "=" + string(action)
		remedies = append(remedies,
			remedy.Say("%s", prose).Kubectl("annotate", resource, vm.Name, "-n", vm.Namespace, value, "--overwrite"))
	}
	if mayRestart {
		offer(report.VMRestart, "if its owner agrees, have it rebooted on another node instead")
	}
	if len(remedies) == 0 {
		offer(report.VMStop, "if its owner agrees, have it kept off until the restore instead")
	}
	return remedies
}

// withOnDrain returns the snapshot as it would be with a VM annotated, and the resource to annotate.
func withOnDrain(s *cluster.Snapshot, vm *VM, action report.VMAction) (resource string, trial *cluster.Snapshot) {
	changed := map[cluster.Object]cluster.Object{}
	// An annotation on the VMI outranks the VM's.
	if vm.Owner == nil || metav1.HasAnnotation(vm.VMI.ObjectMeta, lifecycle.OnDrainAnnotation) {
		vmi := vm.VMI.DeepCopy()
		metav1.SetMetaDataAnnotation(&vmi.ObjectMeta, lifecycle.OnDrainAnnotation, string(action))
		changed[vm.VMI] = vmi
		return "vmi", s.With(changed)
	}
	owner := vm.Owner.DeepCopy()
	metav1.SetMetaDataAnnotation(&owner.ObjectMeta, lifecycle.OnDrainAnnotation, string(action))
	changed[vm.Owner] = owner
	return "vm", s.With(changed)
}
