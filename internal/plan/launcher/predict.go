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
	r := migrationRenderer(s, vmi)
	target := r.predict()
	target.Vendor = r.requireSourceCPU(target.Pod)
	target.CopiedClaim = r.copiedStateClaim()
	if len(target.Hotplugged) > 0 {
		target.Attachment = r.attachmentPod()
	}
	ownLaunchers := metav1.LabelSelector{MatchLabels: map[string]string{virtv1.CreatedByLabel: string(vmi.UID)}}
	addAntiAffinity(target.Pod, ownLaunchers)
	return target
}

// migrationRenderer returns the renderer of a migration's target, which keeps the VMI's machine type and TSC frequency.
func migrationRenderer(s *cluster.Snapshot, vmi *cluster.VMI) renderer {
	r := newRenderer(s, vmi, vmi.UID)
	r.migrates = true
	if m := vmi.Status.Machine; m != nil {
		r.machineType = m.Type
	}
	if hints := vmi.Status.TopologyHints; hints != nil && hints.TSCFrequency != nil {
		r.tscFrequency = *hints.TSCFrequency
	}
	return r
}

// ColdStart predicts the first pod of a fresh VMI made from a VM's template. vmi is the running one, whose
// launcher gives the overhead. Without a VM, or where an instancetype has not been expanded, it gives the rest as well.
func ColdStart(s *cluster.Snapshot, vm *cluster.VM, vmi *cluster.VMI) fit.Prediction {
	r := bootRenderer(s, vm, vmi)
	predicted := r.predict()
	if vm == nil || vmi == nil {
		return predicted
	}
	if hasUnexpandedInstancetype(s, vm) && bootedWithOtherInstancetype(vmi, vm.Spec.Instancetype.Name) {
		predicted.Estimate = "its instancetype has changed since it booted, so its new size is unknown"
		predicted.EstimateIsLowerBound = false
	}
	return predicted
}

// SizeIsUnknown reports whether a VM has no VMI, and only its instancetype knows how large it is.
func SizeIsUnknown(s *cluster.Snapshot, vm *cluster.VM) bool {
	return hasUnexpandedInstancetype(s, vm) && s.VMIs.Get(vm.Namespace, vm.Name) == nil
}

// hasUnexpandedInstancetype reports whether a VM has an instancetype, and the snapshot lacks the template
// that results from it.
func hasUnexpandedInstancetype(s *cluster.Snapshot, vm *cluster.VM) bool {
	expansion, _ := s.ExpansionOf(vm)
	return vm.Spec.Instancetype != nil && expansion.Template == nil
}

// bootedWithOtherInstancetype reports whether a VMI's annotations name an instancetype other than this one.
func bootedWithOtherInstancetype(vmi *cluster.VMI, name string) bool {
	booted := cmp.Or(vmi.Annotations[virtv1.InstancetypeAnnotation],
		vmi.Annotations[virtv1.ClusterInstancetypeAnnotation])
	return booted != "" && booted != name
}

// bootRenderer returns the renderer of the pod of a VM's next boot. Either vm or vmi may be nil, but not both.
func bootRenderer(s *cluster.Snapshot, vm *cluster.VM, vmi *cluster.VMI) renderer {
	if vmi == nil {
		vmi = &cluster.VMI{ObjectMeta: metav1.ObjectMeta{Namespace: vm.Namespace, Name: vm.Name}}
	}
	// A launcher is labelled with the UID of its VMI. That of the next VMI is unknown, but differs from this one's.
	placeholderUID := "after-" + vmi.UID
	r := newRenderer(s, vmi, placeholderUID)
	if vm != nil && vm.Spec.Template != nil {
		r.spec = templateSpec(s, vm, vmi)
		r.labels = vm.Spec.Template.ObjectMeta.Labels
	}
	isAMD64 := r.spec.Architecture == "" || r.spec.Architecture == "amd64"
	if isAMD64 && needsTSC(r.spec) {
		r.tscFrequency = tscFrequencyAtBoot(s)
	}
	return r
}

// templateSpec returns the spec of a VM's template, with the defaults that bear on scheduling filled in.
// What only an instancetype or a preference knows is taken from the running VMI, unless it has been expanded.
func templateSpec(s *cluster.Snapshot, vm *cluster.VM, vmi *cluster.VMI) *virtv1.VirtualMachineInstanceSpec {
	expansion, _ := s.ExpansionOf(vm)
	spec := cmp.Or(expansion.Template, vm.Spec.Template).Spec
	spec.Architecture = cmp.Or(spec.Architecture, vmi.Spec.Architecture)
	spec.Domain.Machine = cmp.Or(spec.Domain.Machine, vmi.Spec.Domain.Machine)
	if hasUnexpandedInstancetype(s, vm) {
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
