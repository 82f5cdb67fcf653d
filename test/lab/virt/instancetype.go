package virt

import (
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
)

// The lab has no instancetype objects, but these names exist in every lab.
const (
	// SmallInstancetype gives a guest 1 GiB.
	SmallInstancetype = "small"
	// HugeInstancetype gives a guest 4 TiB.
	HugeInstancetype = "huge"
)

// expandTemplate returns a VM's template as its instancetype completes it.
func expandTemplate(vm *virtv1.VirtualMachine) (*virtv1.VirtualMachineInstanceTemplateSpec, error) {
	template := vm.Spec.Template.DeepCopy()
	if vm.Spec.Instancetype == nil {
		return template, nil
	}
	var memory resource.Quantity
	name := vm.Spec.Instancetype.Name
	switch name {
	case SmallInstancetype:
		memory = resource.MustParse("1Gi")
	case HugeInstancetype:
		memory = resource.MustParse("4Ti")
	default:
		return nil, fmt.Errorf("virtualmachineclusterinstancetypes.instancetype.kubevirt.io %q not found", name)
	}
	template.Spec.Domain.Resources.Requests = corev1.ResourceList{corev1.ResourceMemory: memory}
	return template, nil
}

// serveExpansion answers a missing instancetype with an internal error, as virt-api does.
func serveExpansion(s *StandIn, w http.ResponseWriter, r *http.Request) {
	vm, err := s.virt.VirtualMachines(r.PathValue("namespace")).
		Get(r.Context(), r.PathValue("name"), metav1.GetOptions{})
	if err != nil {
		writeError(w, err)
		return
	}
	vm.Spec.Template, err = expandTemplate(vm)
	if err != nil {
		writeError(w, err)
		return
	}
	vm.Spec.Instancetype = nil
	vm.SetGroupVersionKind(virtv1.VirtualMachineGroupVersionKind)
	writeJSON(w, http.StatusOK, vm)
}
