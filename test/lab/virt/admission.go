package virt

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/admit"
)

// mutateVMI fills in the defaults of a new VMI.
func (s *StandIn) mutateVMI(_ context.Context, request *admit.Request) (*admit.Response, error) {
	var vmi instance
	if err := json.Unmarshal(request.Object.Raw, &vmi); err != nil {
		return nil, err
	}
	vmi.Finalizers = append(vmi.Finalizers, vmiFinalizer)
	spec := &vmi.Spec
	domain := &vmi.Spec.Domain
	spec.Architecture = cmp.Or(spec.Architecture, "amd64")
	spec.EvictionStrategy = cmp.Or(spec.EvictionStrategy, s.configuration().EvictionStrategy,
		ptr.To(virtv1.EvictionStrategyNone))
	domain.Machine = cmp.Or(domain.Machine, &virtv1.Machine{Type: machineAlias})
	domain.CPU = cmp.Or(domain.CPU, &virtv1.CPU{})
	domain.CPU.Model = cmp.Or(domain.CPU.Model, s.configuration().CPUModel, virtv1.CPUModeHostModel)
	hasGuestMemory := domain.Memory != nil && domain.Memory.Guest != nil
	if hasGuestMemory && domain.Resources.Requests.Memory().IsZero() {
		if domain.Resources.Requests == nil {
			domain.Resources.Requests = corev1.ResourceList{}
		}
		domain.Resources.Requests[corev1.ResourceMemory] = *domain.Memory.Guest
	}
	return admit.Mutate(vmi.ObjectMeta, vmi.Spec)
}

func (s *StandIn) mutateMigration(_ context.Context, request *admit.Request) (*admit.Response, error) {
	var m migration
	if err := json.Unmarshal(request.Object.Raw, &m); err != nil {
		return nil, err
	}
	metav1.SetMetaDataLabel(&m.ObjectMeta, virtv1.MigrationSelectorLabel, m.Spec.VMIName)
	m.Finalizers = append(m.Finalizers, virtv1.VirtualMachineInstanceMigrationFinalizer)

	// An old CRD prunes these fields. Doing it here lets both profiles share one CRD.
	var warnings []string
	if s.profile == Legacy {
		if m.Spec.AddedNodeSelector != nil {
			warnings = append(warnings, `unknown field "spec.addedNodeSelector"`)
		}
		m.Spec = virtv1.VirtualMachineInstanceMigrationSpec{VMIName: m.Spec.VMIName}
	}
	response, err := admit.Mutate(m.ObjectMeta, m.Spec)
	response.Warnings = warnings
	return response, err
}

func (s *StandIn) validateMigration(ctx context.Context, request *admit.Request) (*admit.Response, error) {
	var m migration
	if err := json.Unmarshal(request.Object.Raw, &m); err != nil {
		return nil, err
	}
	switch {
	case m.Spec.VMIName == "":
		return admit.Deny(http.StatusUnprocessableEntity, "vmiName is missing"), nil
	case m.Spec.Priority != nil:
		return admit.Deny(http.StatusUnprocessableEntity, "only virt-controller is allowed to set priority"), nil
	}

	vmi, err := s.virt.VirtualMachineInstances(request.Namespace).Get(ctx, m.Spec.VMIName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		message := fmt.Sprintf(`the VMI "%s/%s" does not exist`, request.Namespace, m.Spec.VMIName)
		return admit.Deny(http.StatusBadRequest, message), nil
	}
	if err != nil {
		return nil, err
	}
	if vmi.IsFinal() {
		return admit.Deny(http.StatusBadRequest, "Cannot migrate VMI in finalized state."), nil
	}
	if c := conditionOf(vmi, virtv1.VirtualMachineInstanceIsMigratable); c.Status == corev1.ConditionFalse {
		message := fmt.Sprintf("Cannot migrate VMI, Reason: %s, Message: %s", c.Reason, c.Message)
		return admit.Deny(http.StatusBadRequest, message), nil
	}

	others, err := s.virt.VirtualMachineInstanceMigrations(request.Namespace).List(ctx,
		metav1.ListOptions{LabelSelector: virtv1.MigrationSelectorLabel + "=" + vmi.Name})
	if err != nil {
		return nil, err
	}
	for i := range others.Items {
		if other := &others.Items[i]; !other.IsFinal() {
			message := fmt.Sprintf("in-flight migration detected. "+
				"Active migration job (%s) is currently already in progress for VMI %s.", other.UID, vmi.Name)
			return admit.Deny(http.StatusBadRequest, message), nil
		}
	}
	return admit.Allow(), nil
}

func (s *StandIn) validateMigrationUpdate(_ context.Context, request *admit.Request) (*admit.Response, error) {
	return keepSpec[virtv1.VirtualMachineInstanceMigrationSpec](request,
		"update of Migration object's spec is restricted")
}

func (s *StandIn) validateVMIUpdate(_ context.Context, request *admit.Request) (*admit.Response, error) {
	return keepSpec[virtv1.VirtualMachineInstanceSpec](request, "update of VMI object is restricted")
}

// keepSpec refuses an update that changes an object's spec.
func keepSpec[Spec any](request *admit.Request, refusal string) (*admit.Response, error) {
	var before, after struct {
		Spec Spec `json:"spec"`
	}
	if err := json.Unmarshal(request.OldObject.Raw, &before); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(request.Object.Raw, &after); err != nil {
		return nil, err
	}
	if !equality.Semantic.DeepEqual(before, after) {
		return admit.Deny(http.StatusUnprocessableEntity, refusal), nil
	}
	return admit.Allow(), nil
}

func (s *StandIn) validateVMUpdate(_ context.Context, request *admit.Request) (*admit.Response, error) {
	var vm virtv1.VirtualMachine
	if err := json.Unmarshal(request.Object.Raw, &vm); err != nil {
		return nil, err
	}
	if vm.Spec.Running != nil && vm.Spec.RunStrategy != nil {
		return admit.Deny(http.StatusUnprocessableEntity, "Running and RunStrategy are mutually exclusive"), nil
	}
	return admit.Allow(), nil
}
