package virt

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
)

// powerOptions has the fields of the bodies of start, stop and restart.
type powerOptions struct {
	DryRun       []string `json:"dryRun"`
	StopGrace    *int64   `json:"gracePeriod"`
	RestartGrace *int64   `json:"gracePeriodSeconds"`
}

// A powerCall is one call of a VM's subresource. Its vmi may be nil.
type powerCall struct {
	*StandIn
	vm      *virtv1.VirtualMachine
	vmi     *instance
	options powerOptions
}

// A refusal is a Conflict that reading again would not cure.
type refusal string

func (r refusal) Error() string { return string(r) }

const errNotRunning refusal = "VM is not running"

// power serves a VM's subresource start, stop or restart.
func (s *StandIn) power(ctx context.Context, key control.Key, verb string, options powerOptions) error {
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		vm, vmi, err := s.readVM(ctx, key)
		if err != nil {
			return err
		}
		call := powerCall{StandIn: s, vm: vm, vmi: vmi, options: options}
		switch verb {
		case "start":
			return call.start(ctx)
		case "stop":
			return call.stop(ctx)
		case "restart":
			return call.restart(ctx)
		default:
			return apierrors.NewNotFound(virtv1.Resource("virtualmachines/"+verb), key.Name)
		}
	})
	if _, refused := errors.AsType[refusal](err); refused {
		return apierrors.NewConflict(virtv1.Resource("virtualmachine"), key.Name, err)
	}
	return err
}

func (c powerCall) start(ctx context.Context) error {
	strategy := runStrategy(c.vm)
	switch {
	case c.hasLiveVMI() && c.vmi.Status.Phase != virtv1.VmPhaseUnset:
		return refusal("VM is already running")
	case strategy == virtv1.RunStrategyHalted:
		return c.setRunning(ctx, true)
	case strategy != virtv1.RunStrategyManual && strategy != virtv1.RunStrategyRerunOnFailure:
		return refusal(fmt.Sprintf("%s does not support manual start requests", strategy))
	case c.vmi == nil || c.hasLiveVMI():
		return c.request(ctx, startRequest())
	case strategy == virtv1.RunStrategyRerunOnFailure && c.vmi.Status.Phase == virtv1.Failed:
		return refusal("RerunOnFailure does not support starting VM from failed state")
	default:
		return c.request(ctx, stopRequest(c.vmi), startRequest())
	}
}

func (c powerCall) stop(ctx context.Context) error {
	grace := c.options.StopGrace
	shortens := c.hasLiveVMI() && grace != nil && *grace < graceSeconds(c.vmi)
	if err := c.setGrace(ctx, grace); err != nil {
		return err
	}
	strategy := runStrategy(c.vm)
	switch {
	case strategy == virtv1.RunStrategyAlways || strategy == virtv1.RunStrategyOnce:
		return c.setRunning(ctx, false)
	case !c.hasLiveVMI():
		return errNotRunning
	case strategy == virtv1.RunStrategyHalted && !shortens:
		return refusal("Halted only supports manual stop requests with a shorter graceperiod")
	default:
		c.vm.Status.StateChangeRequests = nil // A lone stop overrides what is pending.
		return c.request(ctx, stopRequest(c.vmi))
	}
}

func (c powerCall) restart(ctx context.Context) error {
	strategy := runStrategy(c.vm)
	switch {
	case ptr.Deref(c.options.RestartGrace, 0) != 0:
		return apierrors.NewBadRequest("For force restart, only gracePeriod=0 is supported for now")
	case strategy == virtv1.RunStrategyHalted || strategy == virtv1.RunStrategyOnce:
		return refusal(fmt.Sprintf("RunStrategy %s does not support manual restart requests", strategy))
	case c.vmi == nil:
		return errNotRunning
	}
	if err := c.setGrace(ctx, c.options.RestartGrace); err != nil {
		return err
	}
	return c.request(ctx, stopRequest(c.vmi), startRequest())
}

func (c powerCall) hasLiveVMI() bool { return c.vmi != nil && !c.vmi.IsFinal() }

func (c powerCall) updateOptions() metav1.UpdateOptions {
	return metav1.UpdateOptions{DryRun: c.options.DryRun}
}

func (c powerCall) setGrace(ctx context.Context, seconds *int64) error {
	if seconds == nil || !c.hasLiveVMI() {
		return nil
	}
	c.vmi.Spec.TerminationGracePeriodSeconds = seconds
	_, err := c.virt.VirtualMachineInstances(c.vmi.Namespace).Update(ctx, c.vmi, c.updateOptions())
	return err
}

// setRunning rewrites the spec, and so forgets the run strategy that was there.
func (c powerCall) setRunning(ctx context.Context, running bool) error {
	switch {
	case c.vm.Spec.RunStrategy == nil:
		c.vm.Spec.Running = &running
	case running:
		c.vm.Spec.RunStrategy = ptr.To(virtv1.RunStrategyAlways)
	default:
		c.vm.Spec.RunStrategy = ptr.To(virtv1.RunStrategyHalted)
	}
	_, err := c.virt.VirtualMachines(c.vm.Namespace).Update(ctx, c.vm, c.updateOptions())
	return err
}

// request stores requests in the VM's status, for virt-controller to carry out.
func (c powerCall) request(ctx context.Context, requests ...changeRequest) error {
	if len(c.vm.Status.StateChangeRequests) > 0 {
		return apierrors.NewInternalError(errors.New("unable to complete request: stop/start already underway"))
	}
	c.vm.Status.StateChangeRequests = requests
	_, err := c.virt.VirtualMachines(c.vm.Namespace).UpdateStatus(ctx, c.vm, c.updateOptions())
	return err
}

// cancelEvacuation takes the mark off a VMI, if the caller knows which node it names.
func (s *StandIn) cancelEvacuation(ctx context.Context, key control.Key, options virtv1.EvacuateCancelOptions) error {
	vmis := s.virt.VirtualMachineInstances(key.Namespace)
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		vmi, err := vmis.Get(ctx, key.Name, metav1.GetOptions{})
		if err != nil || vmi.Status.EvacuationNodeName == "" {
			return err
		}
		if vmi.Status.EvacuationNodeName != options.EvacuationNodeName {
			return apierrors.NewBadRequest("the VMI is being evacuated from another node")
		}
		vmi.Status.EvacuationNodeName = ""
		_, err = vmis.Update(ctx, vmi, metav1.UpdateOptions{DryRun: options.DryRun})
		return err
	})
}
