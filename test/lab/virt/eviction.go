package virt

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/admit"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
)

// refuseEviction answers 429, whether or not a retry could ever succeed.
func refuseEviction(message string) (*admit.Response, error) {
	return admit.Deny(http.StatusTooManyRequests, message), nil
}

// admitLauncherEviction allows the eviction of an unprotected VMI's launcher. For a protected VMI it refuses,
// and marks the VMI for evacuation if that is possible.
func (s *StandIn) admitLauncherEviction(ctx context.Context, request *admit.Request) (*admit.Response, error) {
	pod, found := s.readLivePod(ctx, request.Namespace, request.Name, appLauncher)
	if !found || pod.Annotations[virtv1.DomainAnnotation] == "" {
		return admit.Allow(), nil
	}
	vmis := s.virt.VirtualMachineInstances(pod.Namespace)
	vmi, err := vmis.Get(ctx, pod.Annotations[virtv1.DomainAnnotation], metav1.GetOptions{})
	if err != nil {
		return refuseEviction("kubevirt failed getting the vmi: " + err.Error())
	}
	triggered := fmt.Sprintf(`Eviction triggered evacuation of VMI "%s/%s"`, vmi.Namespace, vmi.Name)
	marked := vmi.Status.EvacuationNodeName != ""
	isTarget := pod.Spec.NodeName != vmi.Status.NodeName
	budgetRefuses := s.profile == Legacy && (marked || isTarget)
	switch {
	case !isProtected(vmi):
		return admit.Allow(), nil
	case migratesOnEviction(vmi) && !vmi.IsMigratable():
		return refuseEviction(fmt.Sprintf("VMI %s is configured with an eviction strategy but is not live-migratable",
			vmi.Name))
	case budgetRefuses:
		return admit.Allow(), nil
	case marked:
		return refuseEviction("Evacuation in progress: " + triggered)
	case isTarget:
		return refuseEviction("Eviction request for target Pod")
	}

	var eviction policyv1.Eviction
	if err := json.Unmarshal(request.Object.Raw, &eviction); err != nil {
		return nil, err
	}
	var options metav1.PatchOptions
	dryRunInBody := eviction.DeleteOptions != nil && len(eviction.DeleteOptions.DryRun) > 0
	if ptr.Deref(request.DryRun, false) || dryRunInBody {
		options.DryRun = []string{metav1.DryRunAll}
	}
	patch := fmt.Appendf(nil, `{"status":{"evacuationNodeName":%q}}`, vmi.Status.NodeName)
	if _, err := vmis.Patch(ctx, vmi.Name, types.MergePatchType, patch, options); err != nil {
		return refuseEviction("kubevirt failed marking the vmi for eviction: " + err.Error())
	}
	return refuseEviction(triggered)
}

// admitHotplugEviction refuses to evict an attachment pod while its VMI exists.
func (s *StandIn) admitHotplugEviction(ctx context.Context, request *admit.Request) (*admit.Response, error) {
	pod, found := s.readLivePod(ctx, request.Namespace, request.Name, appHotplug)
	if !found || s.profile == Legacy {
		return admit.Allow(), nil
	}
	launcher, found := s.readLivePod(ctx, pod.Namespace, ownerOf(pod).Name, appLauncher)
	if !found {
		return admit.Allow(), nil
	}
	name := launcher.Annotations[virtv1.DomainAnnotation]
	_, err := s.virt.VirtualMachineInstances(pod.Namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return admit.Allow(), nil
	case err != nil:
		return refuseEviction("kubevirt failed getting the vmi: " + err.Error())
	default:
		return refuseEviction(fmt.Sprintf("cannot evict hotplug pod: %s associated with running vmi: "+
			"%s in namespace %s", pod.Name, name, pod.Namespace))
	}
}

// readLivePod finds a pod only if it can be read, is of the given kind and has not ended.
func (s *StandIn) readLivePod(ctx context.Context, namespace, name, app string) (*corev1.Pod, bool) {
	pod, err := s.kube.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	return pod, err == nil && appOf(pod) == app && !control.PodEnded(pod)
}
