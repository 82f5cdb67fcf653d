package virt

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
)

// A powerAction is what a VM's run strategy calls for.
type powerAction int

const (
	leaveAlone powerAction = iota
	createVMI
	deleteVMI
)

// syncVM is virt-controller's part in a VM's life: it creates and deletes the VMI as the run strategy and
// the start and stop requests say.
func (s *StandIn) syncVM(ctx context.Context, key control.Key) error {
	vm := s.vms.Get(key)
	vmi := s.vmis.Get(key)
	if vm == nil {
		return nil
	}
	hasWork := decide(vm, vmi) != leaveAlone || len(vm.Status.StateChangeRequests) > 0 || vm.DeletionTimestamp != nil
	if hasWork {
		// The two caches can be out of step, and these steps cannot be taken back.
		var err error
		vm, vmi, err = s.readVM(ctx, key)
		if err != nil {
			return control.IgnoreNotFound(err)
		}
	}
	vms := s.virt.VirtualMachines(key.Namespace)
	updated := vm.DeepCopy()

	const finalizer = virtv1.VirtualMachineControllerFinalizer
	hasFinalizer := slices.Contains(vm.Finalizers, finalizer)
	deleting := vm.DeletionTimestamp != nil
	if !deleting && !hasFinalizer {
		updated.Finalizers = append(updated.Finalizers, finalizer)
		return s.vms.Wrote(vms.Update(ctx, updated, metav1.UpdateOptions{}))
	}
	canGo := deleting && vmi == nil
	if canGo && hasFinalizer {
		updated.Finalizers = without(updated.Finalizers, finalizer)
		return s.vms.Wrote(vms.Update(ctx, updated, metav1.UpdateOptions{}))
	}

	vmis := s.virt.VirtualMachineInstances(key.Namespace)
	switch decide(vm, vmi) {
	case createVMI:
		template, err := expandTemplate(vm)
		if err != nil {
			return err
		}
		vmi, err = vmis.Create(ctx, newVMI(vm, template), metav1.CreateOptions{})
		if err != nil {
			return err
		}
	case deleteVMI:
		if needsRerun(vm, vmi) {
			// The request is stored first, or the failure could be forgotten.
			updated.Status.StateChangeRequests = append(updated.Status.StateChangeRequests, startRequest())
			return s.vms.Wrote(vms.UpdateStatus(ctx, updated, metav1.UpdateOptions{}))
		}
		err := vmis.Delete(ctx, key.Name, control.Exactly(vmi))
		if control.IgnoreNotFound(err) != nil {
			return err
		}
	}

	s.setVMStatus(updated, vmi)
	if equality.Semantic.DeepEqual(vm.Status, updated.Status) {
		return nil
	}
	return s.vms.Wrote(vms.UpdateStatus(ctx, updated, metav1.UpdateOptions{}))
}

// readVM reads a VM and its VMI, which may be nil, from the API server.
func (s *StandIn) readVM(ctx context.Context, key control.Key) (*virtv1.VirtualMachine, *instance, error) {
	vm, err := s.virt.VirtualMachines(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if err != nil {
		return nil, nil, err
	}
	vmi, err := s.virt.VirtualMachineInstances(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return vm, nil, nil
	}
	return vm, vmi, err
}

func runStrategy(vm *virtv1.VirtualMachine) virtv1.VirtualMachineRunStrategy {
	strategy, err := vm.RunStrategy()
	if err != nil { // Both fields are set, which admission prevents.
		return virtv1.RunStrategyUnknown
	}
	return strategy
}

// decide says what is to be done with a VM's VMI, which may be nil.
func decide(vm *virtv1.VirtualMachine, vmi *instance) powerAction {
	deletingVM := vm.DeletionTimestamp != nil
	if vmi == nil {
		canStart := !deletingVM && vm.Spec.Template != nil
		if canStart && shouldStart(vm) {
			return createVMI
		}
		return leaveAlone
	}
	if vmi.DeletionTimestamp != nil {
		return leaveAlone
	}
	if deletingVM || shouldStop(vm, vmi) {
		return deleteVMI
	}
	return leaveAlone
}

func shouldStart(vm *virtv1.VirtualMachine) bool {
	requested := nextRequest(vm).Action == virtv1.StartRequest
	strategy := runStrategy(vm)
	switch strategy {
	case virtv1.RunStrategyAlways, virtv1.RunStrategyOnce:
		return true
	case virtv1.RunStrategyRerunOnFailure:
		// It starts by itself only when the strategy is new.
		return requested || vm.Status.RunStrategy != strategy
	case virtv1.RunStrategyManual:
		return requested
	default:
		return false
	}
}

func shouldStop(vm *virtv1.VirtualMachine, vmi *instance) bool {
	request := nextRequest(vm)
	requested := request.Action == virtv1.StopRequest && request.UID != nil && *request.UID == vmi.UID
	switch runStrategy(vm) {
	case virtv1.RunStrategyAlways, virtv1.RunStrategyRerunOnFailure:
		return requested || vmi.IsFinal()
	case virtv1.RunStrategyManual:
		return requested
	case virtv1.RunStrategyHalted:
		return true
	default:
		return false
	}
}

// needsRerun reports whether a RerunOnFailure VM has failed, and has no request to start it yet.
func needsRerun(vm *virtv1.VirtualMachine, vmi *instance) bool {
	return runStrategy(vm) == virtv1.RunStrategyRerunOnFailure && vmi.Status.Phase == virtv1.Failed &&
		!slices.ContainsFunc(vm.Status.StateChangeRequests, func(r changeRequest) bool {
			return r.Action == virtv1.StartRequest
		})
}

type changeRequest = virtv1.VirtualMachineStateChangeRequest

func startRequest() changeRequest { return changeRequest{Action: virtv1.StartRequest} }

func stopRequest(vmi *instance) changeRequest {
	return changeRequest{Action: virtv1.StopRequest, UID: &vmi.UID}
}

func nextRequest(vm *virtv1.VirtualMachine) changeRequest {
	if len(vm.Status.StateChangeRequests) == 0 {
		return changeRequest{}
	}
	return vm.Status.StateChangeRequests[0]
}

func isFulfilled(request changeRequest, vmi *instance) bool {
	switch request.Action {
	case virtv1.StopRequest:
		return vmi == nil || request.UID == nil || *request.UID != vmi.UID
	case virtv1.StartRequest:
		return vmi != nil && vmi.DeletionTimestamp == nil && !vmi.IsFinal()
	default:
		return false
	}
}

func newVMI(vm *virtv1.VirtualMachine, template *virtv1.VirtualMachineInstanceTemplateSpec) *instance {
	return &instance{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   vm.Namespace,
			Name:        vm.Name,
			Labels:      template.ObjectMeta.Labels,
			Annotations: template.ObjectMeta.Annotations,
			OwnerReferences: []metav1.OwnerReference{
				*metav1.NewControllerRef(vm, virtv1.VirtualMachineGroupVersionKind),
			},
		},
		Spec: template.Spec,
	}
}

func (s *StandIn) setVMStatus(vm *virtv1.VirtualMachine, vmi *instance) {
	status := &vm.Status
	if isFulfilled(nextRequest(vm), vmi) {
		status.StateChangeRequests = status.StateChangeRequests[1:]
	}
	status.ObservedGeneration = vm.Generation
	status.DesiredGeneration = vm.Generation
	status.Created = vmi != nil
	status.Ready = vmi != nil && keepsRunning(vmi)
	if status.Created || status.RunStrategy != "" {
		status.RunStrategy = runStrategy(vm)
	}
	status.PrintableStatus = s.printableStatus(vmi)
	status.Conditions = []virtv1.VirtualMachineCondition{
		{Type: virtv1.VirtualMachineReady, Status: control.ConditionStatus(status.Ready)},
	}
}

func (s *StandIn) printableStatus(vmi *instance) virtv1.VirtualMachinePrintableStatus {
	switch {
	case vmi == nil || vmi.IsFinal():
		return virtv1.VirtualMachineStatusStopped
	case vmi.DeletionTimestamp != nil:
		return virtv1.VirtualMachineStatusStopping
	case vmi.IsRunning() && isCopying(vmi):
		return virtv1.VirtualMachineStatusMigrating
	case vmi.IsRunning():
		return virtv1.VirtualMachineStatusRunning
	case conditionOf(vmi, podScheduled).Status == corev1.ConditionFalse:
		return virtv1.VirtualMachineStatusUnschedulable
	default:
		return virtv1.VirtualMachineStatusStarting
	}
}

func isCopying(vmi *instance) bool {
	return startedCopy(vmi.Status) != "" && vmi.Status.MigrationState.EndTimestamp == nil
}
