package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// draResources returns the extended resources that dynamic resource allocation provides, on the nodes
// that do not list them. It learns them from the DeviceClasses and, in case those could not be read, from pods.
func draResources(s *cluster.Snapshot) sets.Set[corev1.ResourceName] {
	names := sets.New[corev1.ResourceName]()
	for _, class := range s.DeviceClasses {
		names.Insert(corev1.ResourceName(resourcev1.ResourceDeviceClassPrefix + class.Name))
		if name := class.Spec.ExtendedResourceName; name != nil {
			names.Insert(corev1.ResourceName(*name))
		}
	}
	for _, pod := range s.Pods {
		if status := pod.Status.ExtendedResourceClaimStatus; status != nil {
			for _, mapping := range status.RequestMappings {
				names.Insert(corev1.ResourceName(mapping.ResourceName))
			}
		}
	}
	return names
}

// usesDRA reports whether a pod would get any device on node n by dynamic resource allocation.
func (m *Model) usesDRA(pending *pendingPod, n int) bool {
	if len(pending.Pod.Spec.ResourceClaims) > 0 {
		return true
	}
	return slices.ContainsFunc(pending.needs, func(need resourceNeed) bool {
		return m.draResources.Has(need.name) && m.allocatable.row(n)[need.column] == unlimited
	})
}
