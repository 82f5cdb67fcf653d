package virt

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
)

const (
	vmiFinalizer = "kubevirt.io/foregroundDeleteVirtualMachine"
	podScheduled = virtv1.VirtualMachineInstanceConditionType(corev1.PodScheduled)
)

// syncVMI is virt-controller's part in a VMI's life: it makes the launcher
// pod, hands the VMI to a node, and cleans up.
func (s *StandIn) syncVMI(ctx context.Context, key control.Key) error {
	vmi := s.vmis.Get(key)
	if vmi == nil {
		return nil
	}
	// Only the older generation deletes the pods of a guest that has ended by itself.
	deletesEnded := vmi.IsFinal() && s.profile == Legacy
	if vmi.DeletionTimestamp != nil || deletesEnded {
		if err := s.deletePods(ctx, s.launchers(vmi)...); err != nil {
			return err
		}
	}
	updated := vmi.DeepCopy()
	switch {
	case vmi.IsFinal():
		if len(s.launchers(vmi)) == 0 {
			updated.Finalizers = without(updated.Finalizers, vmiFinalizer)
		}
	case vmi.Status.NodeName == "":
		if err := s.launch(ctx, updated); err != nil {
			return err
		}
	case vmi.IsScheduled() && vmi.DeletionTimestamp != nil:
		setPhase(updated, virtv1.Failed)
	case hasDiedInTransit(vmi) && !vmi.Status.MigrationState.Failed:
		return nil // Nobody has noticed yet.
	case s.activeLauncher(vmi) == nil:
		lost, err := s.launcherIsLost(ctx, vmi)
		if err != nil || !lost {
			return err
		}
		setPhase(updated, virtv1.Failed)
	default:
		updated.Status.ActivePods = map[types.UID]string{}
		for _, pod := range s.launchers(vmi) {
			if pod.Spec.NodeName != "" {
				updated.Status.ActivePods[pod.UID] = pod.Spec.NodeName
			}
		}
	}
	return s.saveVMI(ctx, vmi, updated)
}

// launch takes a VMI that has no node one step toward the phase Scheduled.
func (s *StandIn) launch(ctx context.Context, vmi *instance) error {
	if vmi.DeletionTimestamp != nil {
		setPhase(vmi, virtv1.Failed)
		return nil
	}
	if !vmi.IsScheduling() {
		if hint := s.tscHint(vmi); hint != nil && vmi.Status.TopologyHints == nil {
			vmi.Status.TopologyHints = hint
			setPhase(vmi, virtv1.Pending)
			return nil
		}
		launcher := s.renderLauncher(vmi, vmi.UID)
		_, err := s.kube.CoreV1().Pods(vmi.Namespace).Create(ctx, launcher, metav1.CreateOptions{})
		setPhase(vmi, virtv1.Scheduling)
		return control.IgnoreAlreadyExists(err)
	}

	pod, err := s.findPod(ctx, launcherKey(vmi, vmi.UID))
	if err != nil {
		return err
	}
	launcherIsGone := pod == nil || control.PodEnded(pod) || pod.DeletionTimestamp != nil
	switch {
	case launcherIsGone:
		setPhase(vmi, virtv1.Failed)
	case control.PodUnschedulable(pod):
		for _, c := range pod.Status.Conditions {
			if c.Type == corev1.PodScheduled {
				setCondition(vmi, condition{Type: podScheduled, Status: c.Status, Reason: c.Reason, Message: c.Message})
			}
		}
	case control.PodReady(pod) && s.pods.Get(control.KeyOf(pod)) != nil: // Later steps trust the cache.
		vmi.Status.Conditions = slices.DeleteFunc(vmi.Status.Conditions, func(c condition) bool {
			return c.Type == podScheduled
		})
		vmi.Status.ActivePods = map[types.UID]string{pod.UID: pod.Spec.NodeName}
		setNode(vmi, pod.Spec.NodeName)
		setPhase(vmi, virtv1.Scheduled)
	}
	return nil
}

// launcherIsLost asks the API server. Under load a whole migration can be over
// before the cache has seen its target pod.
func (s *StandIn) launcherIsLost(ctx context.Context, vmi *instance) (bool, error) {
	pods, err := s.kube.CoreV1().Pods(vmi.Namespace).List(ctx, metav1.ListOptions{
		LabelSelector: virtv1.CreatedByLabel + "=" + string(vmi.UID),
		FieldSelector: "status.phase!=Succeeded,status.phase!=Failed,spec.nodeName=" + vmi.Status.NodeName,
	})
	return err == nil && len(pods.Items) == 0, err
}

// findPod returns nil only if the API server confirms that there is no such
// pod, since one that was just created may not be in the cache.
func (s *StandIn) findPod(ctx context.Context, key control.Key) (*corev1.Pod, error) {
	if pod := s.pods.Get(key); pod != nil {
		return pod, nil
	}
	pod, err := s.kube.CoreV1().Pods(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return pod, err
}

// deletePods skips those that are nil, or are already being deleted.
func (s *StandIn) deletePods(ctx context.Context, pods ...*corev1.Pod) error {
	var errs []error
	for _, pod := range pods {
		if pod != nil && pod.DeletionTimestamp == nil {
			err := s.kube.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, control.Exactly(pod))
			errs = append(errs, control.IgnoreNotFound(err))
		}
	}
	return errors.Join(errs...)
}

// saveVMI writes a VMI, which has no status subresource, if it has changed.
func (s *StandIn) saveVMI(ctx context.Context, before, after *instance) error {
	if equality.Semantic.DeepEqual(before, after) {
		return nil
	}
	return s.vmis.Wrote(s.virt.VirtualMachineInstances(after.Namespace).Update(ctx, after, metav1.UpdateOptions{}))
}

// keepsRunning reports whether a VMI runs and is not being deleted.
func keepsRunning(vmi *instance) bool { return vmi.IsRunning() && vmi.DeletionTimestamp == nil }

func setNode(vmi *instance, node string) {
	vmi.Status.NodeName = node
	metav1.SetMetaDataLabel(&vmi.ObjectMeta, virtv1.NodeNameLabel, node)
}

func setPhase(vmi *instance, phase virtv1.VirtualMachineInstancePhase) {
	vmi.Status.Phase = phase
	vmi.Status.PhaseTransitionTimestamps = append(vmi.Status.PhaseTransitionTimestamps,
		virtv1.VirtualMachineInstancePhaseTransitionTimestamp{Phase: phase, PhaseTransitionTimestamp: metav1.Now()})
	setCondition(vmi, condition{
		Type:   virtv1.VirtualMachineInstanceReady,
		Status: control.ConditionStatus(phase == virtv1.Running),
	})
}

type condition = virtv1.VirtualMachineInstanceCondition

// conditionOf returns the zero value for a condition that is absent.
func conditionOf(vmi *instance, kind virtv1.VirtualMachineInstanceConditionType) condition {
	for _, c := range vmi.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return condition{}
}

func setCondition(vmi *instance, wanted condition) {
	if i := slices.IndexFunc(vmi.Status.Conditions, func(c condition) bool { return c.Type == wanted.Type }); i >= 0 {
		vmi.Status.Conditions[i] = wanted
	} else {
		vmi.Status.Conditions = append(vmi.Status.Conditions, wanted)
	}
}
