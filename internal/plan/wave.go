package plan

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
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

// waveOf returns the wave in which a pod is evicted.
func waveOf(s *cluster.Snapshot, api *services, pod *corev1.Pod) Wave {
	if cluster.IsHotplug(pod) {
		return WaveOrdinary
	}
	isKubeVirt := belongsToKubeVirt(s, pod)
	servesAPI := api.backends.Has(pod)
	providesStorage := platform.ProvidesStorage(pod)
	isPlatform := isKubeVirt || servesAPI || platform.IsStorageNamespace(pod.Namespace)
	usesStorage := !providesStorage && len(cluster.ClaimsOf(pod)) > 0
	switch {
	case isPlatform && usesStorage:
		return WaveStateful
	case isKubeVirt:
		return WaveKubeVirt
	case servesAPI || providesStorage:
		return WaveInfrastructure
	case schedulinghelpers.PodPriority(pod) >= criticalPriority:
		return WaveCritical
	}
	return WaveOrdinary
}

// belongsToKubeVirt reports whether a pod is one of KubeVirt's components, or runs in a namespace that KubeVirt has
// to itself.
func belongsToKubeVirt(s *cluster.Snapshot, pod *corev1.Pod) bool {
	if strings.HasPrefix(pod.Labels[virtv1.AppLabel], "virt-") {
		return true
	}
	shared := pod.Namespace == metav1.NamespaceSystem || pod.Namespace == metav1.NamespaceDefault
	return !shared && len(s.KubeVirts.In(pod.Namespace)) > 0
}
