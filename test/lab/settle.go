package lab

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

// Settle waits until the cluster is at rest: workloads have their pods, VMs
// and pods are as far along as they can get, and PDBs have counted them. It
// does not wait for migrations.
func (l *Lab) Settle(ctx context.Context) error {
	return Eventually(ctx, func(ctx context.Context) error {
		// Owners come before what they create, so that nothing falls between two lists.
		for _, check := range []func(context.Context) error{
			l.workloadsSettled, l.vmsSettled, l.claimsSettled, l.podsSettled,
		} {
			if err := check(ctx); err != nil {
				return err
			}
		}
		return nil
	})
}

func (l *Lab) workloadsSettled(ctx context.Context) error {
	apps := l.Kube.AppsV1()
	all := metav1.ListOptions{}
	deployments, err1 := apps.Deployments("").List(ctx, all)
	statefulSets, err2 := apps.StatefulSets("").List(ctx, all)
	daemonSets, err3 := apps.DaemonSets("").List(ctx, all)
	jobs, err4 := l.Kube.BatchV1().Jobs("").List(ctx, all)
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return err
	}
	var errs []error
	for _, d := range deployments.Items {
		settled := d.Status.ObservedGeneration == d.Generation && d.Status.Replicas == *d.Spec.Replicas
		errs = append(errs, Expect(settled, "Deployment %s lacks pods", d.Name))
	}
	for _, s := range statefulSets.Items {
		settled := s.Status.ObservedGeneration == s.Generation && s.Status.Replicas == *s.Spec.Replicas
		errs = append(errs, Expect(settled, "StatefulSet %s lacks pods", s.Name))
	}
	for _, d := range daemonSets.Items {
		settled := d.Status.ObservedGeneration == d.Generation &&
			d.Status.CurrentNumberScheduled >= d.Status.DesiredNumberScheduled
		errs = append(errs, Expect(settled, "DaemonSet %s lacks pods", d.Name))
	}
	for _, j := range jobs.Items {
		errs = append(errs, Expect(j.Status.Active > 0 || len(j.Status.Conditions) > 0, "Job %s lacks pods", j.Name))
	}
	return errors.Join(errs...)
}

func (l *Lab) vmsSettled(ctx context.Context) error {
	if !l.HasKubeVirt() {
		return nil
	}
	vms, err := l.Virt.VirtualMachines("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	transient := []virtv1.VirtualMachinePrintableStatus{
		"", virtv1.VirtualMachineStatusStarting, virtv1.VirtualMachineStatusStopping,
	}
	for _, vm := range vms.Items {
		settled := vm.Status.ObservedGeneration == vm.Generation && len(vm.Status.StateChangeRequests) == 0 &&
			!slices.Contains(transient, vm.Status.PrintableStatus)
		if !settled {
			return fmt.Errorf("VM %s is %q, with requests %v",
				vm.Name, vm.Status.PrintableStatus, vm.Status.StateChangeRequests)
		}
	}
	vmis, err := l.Virt.VirtualMachineInstances("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, vmi := range vmis.Items {
		unschedulable := slices.ContainsFunc(vmi.Status.Conditions,
			func(c virtv1.VirtualMachineInstanceCondition) bool {
				return c.Reason == corev1.PodReasonUnschedulable
			})
		settled := vmi.IsRunning() || vmi.IsFinal() || unschedulable
		if !settled {
			return fmt.Errorf("VMI %s is %q", vmi.Name, vmi.Status.Phase)
		}
	}
	return nil
}

func (l *Lab) claimsSettled(ctx context.Context) error {
	claims, err := l.Kube.CoreV1().PersistentVolumeClaims("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, claim := range claims.Items {
		if claim.Spec.VolumeName != "" && claim.Status.Phase == corev1.ClaimPending {
			return fmt.Errorf("claim %s is not bound", claim.Name)
		}
		if claim.Status.Phase != corev1.ClaimLost {
			continue
		}
		// The controller takes a new claim for lost until its own cache has the volume.
		_, err := l.Kube.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
		if !apierrors.IsNotFound(err) {
			return errors.Join(fmt.Errorf("claim %s has yet to find its volume", claim.Name), err)
		}
	}
	return nil
}

func (l *Lab) podsSettled(ctx context.Context) error {
	pods, err := l.Kube.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	nodes, err := l.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for i := range pods.Items {
		pod := &pods.Items[i]
		stranded := slices.ContainsFunc(nodes.Items, func(n corev1.Node) bool {
			return n.Name == pod.Spec.NodeName && knob.Dead.Of(&n)
		})
		if !stranded && !podSettled(pod, pods.Items) {
			return fmt.Errorf("pod %s on node %q is %s and not Ready", pod.Name, pod.Spec.NodeName, pod.Status.Phase)
		}
	}
	return l.budgetsSettled(ctx, pods.Items)
}

// podSettled reports whether a pod is as far along as it can get. It needs all pods to see who leads.
func podSettled(pod *corev1.Pod, all []corev1.Pod) bool {
	atRest := control.PodReady(pod) || control.PodEnded(pod) || control.PodUnschedulable(pod)
	if atRest {
		return true
	}
	lease := knob.LeaderLease.Of(pod)
	standsBy := lease != "" && slices.ContainsFunc(all, func(other corev1.Pod) bool {
		return other.Namespace == pod.Namespace && knob.LeaderLease.Of(&other) == lease && control.PodReady(&other)
	})
	staysUnready := standsBy || knob.NeverReady.Of(pod) || knob.CrashLoop.Of(pod)
	return pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil && staysUnready
}

func (l *Lab) budgetsSettled(ctx context.Context, pods []corev1.Pod) error {
	budgets, err := l.Kube.PolicyV1().PodDisruptionBudgets("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, budget := range budgets.Items {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if err != nil {
			return err
		}
		var selected, ready int32
		for i := range pods {
			if pod := &pods[i]; pod.Namespace == budget.Namespace && selector.Matches(labels.Set(pod.Labels)) {
				selected++
				if control.PodReady(pod) {
					ready++
				}
			}
		}
		status := budget.Status
		broken := slices.ContainsFunc(status.Conditions, func(c metav1.Condition) bool {
			return c.Reason == "SyncFailed"
		})
		// With a plain minAvailable, the pods expected are those that exist.
		countsPods := budget.Spec.MinAvailable != nil && budget.Spec.MinAvailable.StrVal == ""
		stale := status.ObservedGeneration != budget.Generation || status.CurrentHealthy != ready ||
			countsPods && status.ExpectedPods != selected
		if stale && !broken {
			return fmt.Errorf("PDB %s counts %d healthy pods of %d, not %d of %d",
				budget.Name, status.CurrentHealthy, status.ExpectedPods, ready, selected)
		}
	}
	return nil
}
