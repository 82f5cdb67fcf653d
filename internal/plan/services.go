package plan

import (
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
)

// Wave is a pod's place in the order of eviction. What the others need goes after them.
type Wave int

// The waves, in order.
const (
	WaveOrdinary Wave = iota
	WaveCritical
	// WaveStateful has the pods of the later waves that mount a claim, and so need the storage pods.
	WaveStateful
	WaveInfrastructure
	WaveKubeVirt
)

// criticalPriority is that of system-cluster-critical.
const criticalPriority = 2_000_000_000

// services knows which pods the API server depends on.
type services struct {
	// failClosed are the webhooks without which requests are refused.
	failClosed []webhook
	backends   sets.Set[*corev1.Pod]
	// aggregated serve APIs other than KubeVirt's.
	aggregated sets.Set[*corev1.Pod]
}

type webhook struct {
	configuration string
	service       types.NamespacedName
	backends      []*corev1.Pod
}

func findServices(s *cluster.Snapshot) *services {
	found := &services{backends: sets.New[*corev1.Pod](), aggregated: sets.New[*corev1.Pod]()}
	addWebhook := func(configuration string, ref *admissionv1.ServiceReference, policy *admissionv1.FailurePolicyType) {
		backends := backendsOf(s, ref)
		found.backends.Insert(backends...)
		if ptr.Deref(policy, admissionv1.Fail) == admissionv1.Fail && ref != nil {
			found.failClosed = append(found.failClosed, webhook{
				configuration, types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}, backends,
			})
		}
	}
	for _, configuration := range s.MutatingWebhooks {
		for _, hook := range configuration.Webhooks {
			addWebhook(configuration.Name, hook.ClientConfig.Service, hook.FailurePolicy)
		}
	}
	for _, configuration := range s.ValidatingWebhooks {
		for _, hook := range configuration.Webhooks {
			addWebhook(configuration.Name, hook.ClientConfig.Service, hook.FailurePolicy)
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

func (d *drain) waveOf(pod *corev1.Pod) Wave {
	switch {
	case cluster.IsHotplug(pod):
		return WaveOrdinary
	case (d.isKubeVirt(pod) || d.services.backends.Has(pod) || platform.IsStorageNamespace(pod.Namespace)) &&
		len(cluster.ClaimsOf(pod)) > 0 && !platform.ProvidesStorage(pod):
		return WaveStateful
	case d.isKubeVirt(pod):
		return WaveKubeVirt
	case d.services.backends.Has(pod), platform.ProvidesStorage(pod):
		return WaveInfrastructure
	case schedulinghelpers.PodPriority(pod) >= criticalPriority:
		return WaveCritical
	}
	return WaveOrdinary
}

func (d *drain) isKubeVirt(pod *corev1.Pod) bool {
	if strings.HasPrefix(pod.Labels[virtv1.AppLabel], "virt-") {
		return true
	}
	shared := pod.Namespace == metav1.NamespaceSystem || pod.Namespace == metav1.NamespaceDefault
	return !shared && len(d.snapshot.KubeVirts.In(pod.Namespace)) > 0
}
