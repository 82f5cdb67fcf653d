package live

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// forbiddenWarning says what a plan loses if the user may not list a kind. It
// is empty for a kind that no plan can do without.
func (s source) forbiddenWarning() string {
	switch s.Kind {
	case cluster.KindConfigMap:
		return "may not list ConfigMaps: an active and standby pair that elects its leader in one " +
			"will not be recognised"
	case cluster.KindLimitRange:
		return "may not list LimitRanges: a VM's next pod could be refused for its size"
	case cluster.KindCSINode:
		return "may not list CSINodes: a VM could be sent to a node that cannot attach its volumes"
	case cluster.KindDeviceClass:
		return "may not list DeviceClasses: a device counts as provided by dynamic resource allocation " +
			"only if some pod has got it that way"
	case cluster.KindNetwork:
		return "may not list NetworkAttachmentDefinitions: a VM that would lose its whereabouts address is not named"
	default:
		return ""
	}
}

// mayBeUnserved reports whether a kind is of an API that a cluster need not have.
func (s source) mayBeUnserved() bool {
	return slices.ContainsFunc(cluster.OptionalTypes(), func(t cluster.Type) bool { return t.Kind == s.Kind })
}

// needsDeviceClasses reports whether a launcher asks for a device that some node does not
// list. Only then does it matter whether a DeviceClass provides it there.
func needsDeviceClasses(s *cluster.Snapshot) bool {
	devices := sets.New[corev1.ResourceName]()
	for _, pod := range cluster.Filter(s.Pods, cluster.IsLauncher) {
		for i := range pod.Spec.Containers {
			for name := range pod.Spec.Containers[i].Resources.Requests {
				if isVendorDevice(name) {
					devices.Insert(name)
				}
			}
		}
	}
	for name := range devices {
		for _, node := range s.Nodes {
			listed := node.Status.Allocatable[name]
			if listed.IsZero() {
				return true
			}
		}
	}
	return false
}

// isVendorDevice reports whether a resource is an extended one, and not from a device plugin of KubeVirt's own.
func isVendorDevice(name corev1.ResourceName) bool {
	domain, _, extended := strings.Cut(string(name), "/")
	return extended && !strings.HasSuffix(domain, ".kubevirt.io")
}
