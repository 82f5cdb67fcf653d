package plan

import (
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
)

// services knows which pods the API server depends on.
type services struct {
	// failClosed are the webhooks without which requests are refused.
	failClosed []webhook
	// backends serve any webhook or aggregated API.
	backends sets.Set[*corev1.Pod]
	// aggregated serve APIs other than KubeVirt's.
	aggregated sets.Set[*corev1.Pod]
}

// webhook is an admission webhook, and the pods that serve it.
type webhook struct {
	// configuration is the name of the object that registers it.
	configuration string
	service       types.NamespacedName
	backends      []*corev1.Pod
}

// findServices finds the pods behind the cluster's admission webhooks and APIServices.
func findServices(s *cluster.Snapshot) *services {
	found := &services{backends: sets.New[*corev1.Pod](), aggregated: sets.New[*corev1.Pod]()}
	for _, configuration := range s.MutatingWebhooks {
		for _, hook := range configuration.Webhooks {
			found.addWebhook(s, configuration.Name, hook.ClientConfig.Service, hook.FailurePolicy)
		}
	}
	for _, configuration := range s.ValidatingWebhooks {
		for _, hook := range configuration.Webhooks {
			found.addWebhook(s, configuration.Name, hook.ClientConfig.Service, hook.FailurePolicy)
		}
	}
	for _, api := range s.APIServices {
		backends := backendsOf(s, api.Spec.Service)
		found.backends.Insert(backends...)
		if !strings.HasSuffix(api.Spec.Group, virtv1.SchemeGroupVersion.Group) {
			found.aggregated.Insert(backends...)
		}
	}
	return found
}

// addWebhook notes a webhook's pods, and whether it fails closed. ref is nil for one that is called by its URL.
func (s *services) addWebhook(
	snapshot *cluster.Snapshot,
	configuration string,
	ref *admissionv1.ServiceReference,
	policy *admissionv1.FailurePolicyType,
) {
	if ref == nil {
		return
	}
	backends := backendsOf(snapshot, ref)
	s.backends.Insert(backends...)
	if ptr.Deref(policy, admissionv1.Fail) == admissionv1.Fail {
		s.failClosed = append(s.failClosed, webhook{
			configuration: configuration,
			service:       types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name},
			backends:      backends,
		})
	}
}

// backendsOf returns the pods that a Service selects, and that have not ended. ref may be nil.
func backendsOf(s *cluster.Snapshot, ref *admissionv1.ServiceReference) []*corev1.Pod {
	if ref == nil {
		return nil
	}
	service := s.Services.Get(ref.Namespace, ref.Name)
	if service == nil || len(service.Spec.Selector) == 0 {
		return nil
	}
	selector := labels.SelectorFromValidatedSet(service.Spec.Selector)
	return cluster.Filter(s.Pods.In(ref.Namespace), func(pod *corev1.Pod) bool {
		return !cluster.Finished(pod) && selector.Matches(labels.Set(pod.Labels))
	})
}

// givesAccess reports whether a pod serves authentication, ingress or an aggregated API.
func (s *services) givesAccess(pod *corev1.Pod) bool {
	if cluster.Finished(pod) {
		return false
	}
	return s.aggregated.Has(pod) || platform.ServesLoginOrIngress(pod)
}
