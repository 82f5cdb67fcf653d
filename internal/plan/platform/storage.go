package platform

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// IsStorageNamespace reports whether a storage system is installed in a namespace by default.
func IsStorageNamespace(namespace string) bool {
	switch namespace {
	case "rook-ceph", "openshift-storage", "longhorn-system", "portworx", "openebs", "piraeus-datastore":
		return true
	}
	return false
}

// ProvidesStorage reports whether other pods' volumes may depend on a pod.
func ProvidesStorage(pod *corev1.Pod) bool {
	_, isLonghorn := pod.Labels["longhorn.io/component"]
	isCeph := strings.HasPrefix(pod.Labels["app"], "rook-ceph-")
	if isLonghorn || isCeph {
		return true
	}
	if ServedVolume(pod) != "" || isCSIController(pod) {
		return true
	}
	// A pod in such a namespace that mounts a claim, as NooBaa's database does, only uses the storage.
	return IsStorageNamespace(pod.Namespace) && len(cluster.ClaimsOf(pod)) == 0
}

func isCSIController(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		return c.Name == "csi-attacher" || c.Name == "csi-provisioner"
	})
}

// ServedVolume returns the name or the handle of the volume that a pod exports over the network, or "".
func ServedVolume(pod *corev1.Pod) string {
	if name := pod.Labels["longhorn.io/share-manager"]; name != "" {
		return name
	}
	return strings.TrimPrefix(pod.Labels["openebs.io/nfs-server"], "nfs-")
}

// IsLINSTORSatellite reports whether a pod is LINSTOR's agent on a node, as Piraeus or Deckhouse labels it, and
// has not ended.
func IsLINSTORSatellite(pod *corev1.Pod) bool {
	labelled := pod.Labels["app.kubernetes.io/component"] == "linstor-satellite" ||
		pod.Labels["app.kubernetes.io/name"] == "piraeus-node" ||
		pod.Labels["app"] == "linstor-node"
	return labelled && !cluster.Finished(pod)
}
