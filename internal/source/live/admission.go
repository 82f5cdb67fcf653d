package live

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
)

// verdict is what the answer to a dry run says of the pod that virt-controller would create.
type verdict int

const (
	admitted verdict = iota
	refused
	// undecided is for a refusal that may be only of our copy, or of us.
	undecided
	// notAllowed means that the user may not create pods.
	notAllowed
)

// judge sends a VM's next pod to the API server as a dry run, and reports whether the answer is news.
// That covers every admission plugin, webhook and policy, without our knowing of any.
func (c *Cluster) judge(ctx context.Context, next cluster.NextPod, since time.Time) (news bool, err error) {
	scope := cluster.Reference{Kind: cluster.KindPod, Namespace: next.Pod.Namespace}
	c.mu.Lock()
	skip := c.lookups.judged[next.Boot].After(since) || c.lookups.denied.Has(scope)
	c.mu.Unlock()
	if skip {
		return false, nil
	}
	answer, err := c.createInDryRun(ctx, next)
	if err != nil {
		return false, fmt.Errorf("trying the successor of pod %s: %w", cluster.Key(next.Launcher), err)
	}
	switch verdictOn(answer) {
	case notAllowed:
		c.update(func() { c.lookups.denied.Insert(scope) })
		return c.warn("may not create pods, even as a dry run: a VM could be shut down although an admission policy " +
			"refuses its next pod"), nil
	case undecided:
		c.update(func() { c.lookups.judged[next.Boot] = time.Now() })
		return c.warn("a dry run cannot tell whether the next pod of a VM in namespace " + scope.Namespace +
			" would be admitted"), nil
	case refused:
		return c.noteRefusal(next.Boot, answer.Message), nil
	default:
		return c.noteRefusal(next.Boot, ""), nil
	}
}

func (c *Cluster) noteRefusal(boot cluster.Boot, refusal string) (news bool) {
	// The server begins with a name that it has made up for this one request.
	for _, marker := range []string{`" is forbidden: `, `" is invalid: `} {
		if _, cause, found := strings.Cut(refusal, marker); found {
			refusal = cause
			break
		}
	}
	c.update(func() {
		known, found := c.lookups.refusals[boot]
		news = !found || known != refusal
		c.lookups.refusals[boot] = refusal
		c.lookups.judged[boot] = time.Now()
	})
	return news
}

// createInDryRun returns the server's objection, or nil if it has none or the running launcher has gone.
func (c *Cluster) createInDryRun(ctx context.Context, next cluster.NextPod) (*metav1.Status, error) {
	pods := c.CoreV1().Pods(next.Launcher.Namespace)
	// The cache has only a trimmed copy, and a planner may list pods but not get one.
	running, err := kube.Retry(ctx, func(ctx context.Context) (*corev1.PodList, error) {
		return pods.List(ctx, metav1.SingleObject(metav1.ObjectMeta{Name: next.Launcher.Name}))
	})
	if err != nil || len(running.Items) == 0 || running.Items[0].UID != next.Launcher.UID {
		return nil, err
	}
	pod := successorOf(&running.Items[0], next.Pod)
	return kube.Retry(ctx, func(ctx context.Context) (*metav1.Status, error) {
		_, err := pods.Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		answer, answered := errors.AsType[*apierrors.StatusError](err)
		if answered && isFromAdmission(answer) {
			return &answer.ErrStatus, nil
		}
		return nil, err
	})
}

// isFromAdmission includes a webhook that is down and fails closed, since the real pod would meet it too.
func isFromAdmission(err *apierrors.StatusError) bool {
	if strings.Contains(err.Error(), "failed calling webhook") || strings.Contains(err.Error(), "denied the request") {
		return true
	}
	return slices.Contains([]int32{http.StatusBadRequest, http.StatusForbidden, http.StatusUnprocessableEntity},
		err.ErrStatus.Code)
}

func verdictOn(answer *metav1.Status) verdict {
	if answer == nil {
		return admitted
	}
	says := func(words string) bool { return strings.Contains(answer.Message, words) }
	switch {
	case says(`cannot create resource "pods"`):
		return notAllowed
	// Quota is the last plugin, and still counts the running launcher. The plan judges it without that.
	case says("exceeded quota: "), says("failed quota: "), says("status unknown for quota: "):
		return admitted
	// OpenShift judges a pod by the rights of whoever creates it, and ours are not virt-controller's.
	case says("security context constraint"):
		return undecided
	case answer.Reason == metav1.StatusReasonInvalid && !says("denied") && !onlyResourcesAreInvalid(answer):
		return undecided // A webhook may have added to the copy what it had added to the original.
	}
	return refused
}

// onlyResourcesAreInvalid knows the answer to a pod whose request is above the limit that a LimitRange has given it.
func onlyResourcesAreInvalid(answer *metav1.Status) bool {
	return answer.Details != nil && !slices.ContainsFunc(answer.Details.Causes, func(cause metav1.StatusCause) bool {
		return !strings.Contains(cause.Field, ".resources")
	})
}

// successorOf returns a whole launcher, with all that is forecast of the next one in place of its own.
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
