package platform

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// IsCDITransfer reports whether a pod is still importing, uploading or cloning a disk for CDI.
func IsCDITransfer(pod *corev1.Pod) bool {
	switch pod.Labels["cdi.kubevirt.io"] {
	case "importer", "cdi-upload-server", "cdi-clone-source":
		return !cluster.Finished(pod)
	}
	return false
}
