package live

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
)

// admission is what the answer to a dry run says of the pod that virt-controller would create.
type admission int

const (
	admitted admission = iota
	refused
	// undecided is for a refusal that the real pod may not get, since it is no copy and virt-controller creates it.
	undecided
	// notAllowed means that the user may not create pods.
	notAllowed
)

// checkAdmission creates a VM's next pod in a dry run, which covers every admission plugin, webhook and policy.
// It does nothing if it has an answer from after since. It reports whether later snapshots have changed.
func (c *Cluster) checkAdmission(ctx context.Context, next cluster.NextPod, since time.Time) (changed bool, err error) {
	scope := cluster.Reference{Kind: cluster.KindPod, Namespace: next.Pod.Namespace}
	c.mu.Lock()
	skip := c.lookups.admissionCheckedAt[next.Boot].After(since) || c.lookups.denied.Has(scope)
	c.mu.Unlock()
	if skip {
		return false, nil
	}
	answer, err := c.createInDryRun(ctx, next)
	if err != nil {
		return false, fmt.Errorf("trying the successor of pod %s: %w", cluster.Key(next.Launcher), err)
	}
	switch admissionFrom(answer) {
	case notAllowed:
		c.update(func() { c.lookups.denied.Insert(scope) })
		changed = c.warn("may not create pods, even as a dry run: " +
			"a VM could be shut down although an admission policy refuses its next pod")
	case undecided:
		c.update(func() { c.lookups.admissionCheckedAt[next.Boot] = time.Now() })
		changed = c.warn("a dry run cannot tell whether the next pod of a VM in namespace " + scope.Namespace +
			" would be admitted")
	case refused:
		changed = c.storeRefusal(next.Boot, answer.Message)
	case admitted:
		changed = c.storeRefusal(next.Boot, "")
	}
	return changed, nil
}

// storeRefusal keeps the server's objection to a pod, or "" for none, and reports whether it differs from the last.
func (c *Cluster) storeRefusal(boot cluster.Boot, refusal string) (changed bool) {
	// The server begins with a name that it has made up for this one request.
	for _, marker := range []string{`" is forbidden: `, `" is invalid: `} {
		if _, cause, found := strings.Cut(refusal, marker); found {
			refusal = cause
			break
		}
	}
	c.update(func() {
		known, found := c.lookups.refusals[boot]
		changed = !found || known != refusal
		c.lookups.refusals[boot] = refusal
		c.lookups.admissionCheckedAt[boot] = time.Now()
	})
	return changed
}

// createInDryRun returns the server's objection, or nil if it has none or the running launcher has gone.
func (c *Cluster) createInDryRun(ctx context.Context, next cluster.NextPod) (*metav1.Status, error) {
	pods := c.CoreV1().Pods(next.Launcher.Namespace)
	// The cache has only a trimmed copy, and a planner may list pods but not get one.
	running, err := kube.Retry(ctx, func(ctx context.Context) (*corev1.PodList, error) {
		return pods.List(ctx, metav1.SingleObject(metav1.ObjectMeta{Name: next.Launcher.Name}))
	})
	if err != nil {
		return nil, err
	}
	launcher := firstOf(running.Items)
	if launcher == nil || launcher.UID != next.Launcher.UID {
		return nil, nil
	}
	pod := successorOf(launcher, next.Pod)
	return kube.Retry(ctx, func(ctx context.Context) (*metav1.Status, error) {
		_, err := pods.Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		answer, answered := errors.AsType[*apierrors.StatusError](err)
		if answered && isFromAdmission(answer) {
			return &answer.ErrStatus, nil
		}
		return nil, err
	})
}

// isFromAdmission reports whether an error is a refusal of the pod, and not a fault of the request. A webhook
// that is down and fails closed counts, since the real pod would meet it too.
func isFromAdmission(err *apierrors.StatusError) bool {
	if strings.Contains(err.Error(), "failed calling webhook") || strings.Contains(err.Error(), "denied the request") {
		return true
	}
	switch err.ErrStatus.Code {
	case http.StatusBadRequest, http.StatusForbidden, http.StatusUnprocessableEntity:
		return true
	default:
		return false
	}
}

// admissionFrom interprets the server's objection to a dry run, which is nil if it had none.
func admissionFrom(answer *metav1.Status) admission {
	if answer == nil {
		return admitted
	}
	says := func(words string) bool { return strings.Contains(answer.Message, words) }
	failedValidation := answer.Reason == metav1.StatusReasonInvalid && !says("denied")
	switch {
	case says(`cannot create resource "pods"`):
		return notAllowed
	// Quota is the last plugin, and still counts the running launcher. The plan judges it without that.
	case says("exceeded quota: "), says("failed quota: "), says("status unknown for quota: "):
		return admitted
	// OpenShift judges a pod by the rights of whoever creates it, and ours are not virt-controller's.
	case says("security context constraint"):
		return undecided
	// A webhook may have added to the copy what it had already added to the original.
	case failedValidation && !onlyResourcesAreInvalid(answer):
		return undecided
	}
	return refused
}

// onlyResourcesAreInvalid reports whether every objection is to a container's resources, as when
// a request is above the limit that a LimitRange has added.
func onlyResourcesAreInvalid(answer *metav1.Status) bool {
	if answer.Details == nil {
		return false
	}
	for _, cause := range answer.Details.Causes {
		if !strings.Contains(cause.Field, ".resources") {
			return false
		}
	}
	return true
}

// successorOf returns a pod to create: the untrimmed running launcher, with the fields that are forecast
// for the next one in place of its own.
func successorOf(running, forecast *corev1.Pod) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:    running.Namespace,
			GenerateName: forecast.Name + "-",
			Labels:       forecast.Labels,
			Annotations:  forecast.Annotations,
		},
		Spec: running.Spec,
	}
	for _, owner := range running.OwnerReferences {
		owner.BlockOwnerDeletion = nil // To set that takes a permission of its own.
		pod.OwnerReferences = append(pod.OwnerReferences, owner)
	}
	spec := &pod.Spec
	spec.NodeSelector = forecast.Spec.NodeSelector
	spec.Affinity = forecast.Spec.Affinity
	spec.Tolerations = forecast.Spec.Tolerations
	spec.TopologySpreadConstraints = forecast.Spec.TopologySpreadConstraints
	spec.SchedulerName = forecast.Spec.SchedulerName
	spec.PriorityClassName = forecast.Spec.PriorityClassName
	spec.RuntimeClassName = forecast.Spec.RuntimeClassName
	spec.SecurityContext = forecast.Spec.SecurityContext
	for i := range spec.Containers {
		spec.Containers[i].Resources = forecast.Spec.Containers[i].Resources
	}
	// The server and the scheduler fill these in.
	spec.NodeName = ""
	spec.Priority = nil
	spec.PreemptionPolicy = nil
	spec.Overhead = nil
	spec.EphemeralContainers = nil
	return pod
}
