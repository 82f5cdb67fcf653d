// Package launcher knows the pods that run KubeVirt's guests: what the next one will
// look like, and why one has not started or not ended. It is pure.
package launcher

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
)

// MigrationTarget predicts the pod that KubeVirt would create to receive a VMI.
func MigrationTarget(s *cluster.Snapshot, vmi *cluster.VMI) fit.Prediction {
	g := migratingGuest(s, vmi)
	target := g.predict()
	target.Vendor = g.keepSourceCPU(target.Pod)
	target.CopiedClaim = g.copiedStateClaim()
	if len(target.Hotplugged) > 0 {
		target.Attachment = g.attachmentPod()
	}
	keepApart(target.Pod, metav1.LabelSelector{MatchLabels: map[string]string{virtv1.CreatedByLabel: string(vmi.UID)}})
	return target
}

func migratingGuest(s *cluster.Snapshot, vmi *cluster.VMI) guest {
	g := newGuest(s, vmi, vmi.UID)
	g.migrates = true
	if m := vmi.Status.Machine; m != nil {
		g.machine = m.Type
	}
	if hints := vmi.Status.TopologyHints; hints != nil && hints.TSCFrequency != nil {
		g.tsc = *hints.TSCFrequency
	}
	return g
}

// ColdStart predicts the first pod of a fresh VMI made from a VM's template. vmi is the running one, whose
// launcher gives the overhead. Without a VM, or where an instancetype has not been expanded, it gives the rest as well.
func ColdStart(s *cluster.Snapshot, vm *cluster.VM, vmi *cluster.VMI) fit.Prediction {
	g := bootingGuest(s, vm, vmi)
	predicted := g.predict()
	if vm != nil && vmi != nil && isUnexpanded(s, vm) && hasOtherInstancetype(vmi, vm.Spec.Instancetype.Name) {
		predicted.Estimate = "its instancetype has changed since it booted, so its new size is unknown"
		predicted.AtLeast = false
	}
	return predicted
}

// SizeIsUnknown reports whether a VM has no VMI, and only its instancetype knows how large it is.
func SizeIsUnknown(s *cluster.Snapshot, vm *cluster.VM) bool {
	return isUnexpanded(s, vm) && s.VMIs.Get(vm.Namespace, vm.Name) == nil
}

func isUnexpanded(s *cluster.Snapshot, vm *cluster.VM) bool {
	expansion, _ := s.ExpansionOf(vm)
	return vm.Spec.Instancetype != nil && expansion.Template == nil
}

func hasOtherInstancetype(vmi *cluster.VMI, name string) bool {
	booted := cmp.Or(vmi.Annotations[virtv1.InstancetypeAnnotation],
		vmi.Annotations[virtv1.ClusterInstancetypeAnnotation])
	return booted != "" && booted != name
}

func bootingGuest(s *cluster.Snapshot, vm *cluster.VM, vmi *cluster.VMI) guest {
	if vmi == nil {
		vmi = &cluster.VMI{ObjectMeta: metav1.ObjectMeta{Namespace: vm.Namespace, Name: vm.Name}}
	}
	g := newGuest(s, vmi, "after-"+vmi.UID)
	if vm != nil && vm.Spec.Template != nil {
		g.spec = templateSpec(s, vm, vmi)
		g.labels = vm.Spec.Template.ObjectMeta.Labels
	}
	if needsTSC(g.spec) && cmp.Or(g.spec.Architecture, "amd64") == "amd64" {
		g.tsc = freshTSC(s)
	}
	return g
}

// templateSpec returns a VM's template, completed as far as scheduling goes.
func templateSpec(s *cluster.Snapshot, vm *cluster.VM, vmi *cluster.VMI) *virtv1.VirtualMachineInstanceSpec {
	expansion, _ := s.ExpansionOf(vm)
	spec := cmp.Or(expansion.Template, vm.Spec.Template).Spec
	spec.Architecture = cmp.Or(spec.Architecture, vmi.Spec.Architecture)
	spec.Domain.Machine = cmp.Or(spec.Domain.Machine, vmi.Spec.Domain.Machine)
	if isUnexpanded(s, vm) {
		// An instancetype owns the domain, and these fields unless the template has them.
		spec.Domain = vmi.Spec.Domain
		spec.SchedulerName = cmp.Or(spec.SchedulerName, vmi.Spec.SchedulerName)
		if spec.NodeSelector == nil {
			spec.NodeSelector = vmi.Spec.NodeSelector
		}
		return &spec
	}
	if vm.Spec.Preference != nil && expansion.Template == nil {
		spec.Domain.Features = cmp.Or(spec.Domain.Features, vmi.Spec.Domain.Features)
	}
	cpu := ptr.Deref(spec.Domain.CPU, virtv1.CPU{})
	cpu.Model = cmp.Or(cpu.Model, s.KubeVirtConfig().CPUModel, virtv1.CPUModeHostModel)
	spec.Domain.CPU = &cpu
	return &spec
}
