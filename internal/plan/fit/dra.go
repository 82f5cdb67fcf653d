package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// draResources returns the extended resources that dynamic resource allocation provides on
// the nodes that do not list them. A pod that got one shows that, even if no DeviceClass could be read.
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

// usesDRA reports whether a job would get any device on a node by dynamic resource allocation.
func (m *Model) usesDRA(j *job, node int) bool {
	return len(j.Pod.Spec.ResourceClaims) > 0 || slices.ContainsFunc(j.needs, func(n need) bool {
		return m.draResources.Has(n.name) && m.allocatable.row(node)[n.column] == unlimited
	})
}
