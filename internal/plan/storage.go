package plan

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// storageNamespaces are where storage systems are installed by default.
func storageNamespaces() []string {
	return []string{"rook-ceph", "openshift-storage", "longhorn-system", "portworx", "openebs", "piraeus-datastore"}
}

// isStorage reports whether other pods' volumes may depend on a pod. One that merely
// shares a storage system's namespace and mounts a claim, such as NooBaa's database, is a user of it.
func isStorage(pod *corev1.Pod) bool {
	_, longhorn := pod.Labels["longhorn.io/component"]
	return longhorn || strings.HasPrefix(pod.Labels["app"], "rook-ceph-") || servedVolume(pod) != "" ||
		slices.Contains(storageNamespaces(), pod.Namespace) && len(cluster.ClaimsOf(pod)) == 0 ||
		slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
			return c.Name == "csi-attacher" || c.Name == "csi-provisioner"
		})
}

// servedVolume returns the name or the handle of the volume that a pod exports over the network, or "".
func servedVolume(pod *corev1.Pod) string {
	return cmp.Or(pod.Labels["longhorn.io/share-manager"],
		strings.TrimPrefix(pod.Labels["openebs.io/nfs-server"], "nfs-"))
}

// isSatellite reports whether a pod is LINSTOR's agent on a node, as Piraeus or Deckhouse labels it.
func isSatellite(pod *corev1.Pod) bool {
	return !cluster.Finished(pod) && (pod.Labels["app.kubernetes.io/component"] == "linstor-satellite" ||
		pod.Labels["app.kubernetes.io/name"] == "piraeus-node" || pod.Labels["app"] == "linstor-node")
}

// warnOfStorage names the risks to disks that no budget guards against.
func (d *drain) warnOfStorage(n *Node) {
	for _, pod := range n.Pods {
		if isSatellite(pod.Object) {
			d.warnOfSatellites(n, pod.Namespace)
		}
		if volume := servedVolume(pod.Object); volume != "" && pod.Action != report.PodSkip &&
			!cluster.Finished(pod.Object) {
			if users := d.usersOf(volume); len(users) > 0 {
				n.warn("pod %s serves the disks of VMs, which hang until it runs again: %s",
					pod.Ref(), text.Some(users))
			}
		}
	}
}

func (d *drain) warnOfSatellites(n *Node, namespace string) {
	var down []string
	for _, pod := range d.snapshot.Pods.In(namespace) {
		node := d.snapshot.Node(pod.Spec.NodeName)
		if isSatellite(pod) && node != nil && node != n.object &&
			(!cluster.Ready(pod) || !cluster.NodeReady(node) || slices.Contains(d.names, node.Name) ||
				slices.Contains(d.inMaintenance, node.Name)) &&
			!slices.Contains(nodesOf(d.hints.Earlier), node.Name) { // Those are waited for.
			down = append(down, node.Name)
		}
	}
	if len(down) > 0 {
		n.warn("LINSTOR is down or in maintenance on %s: a volume with replicas there and here may lose its quorum "+
			"while this node is off", text.Some(down))
	}
}

// usersOf names the running VMs that have a disk on a volume.
func (d *drain) usersOf(nameOrHandle string) []string {
	var users []string
	for _, vmi := range d.snapshot.VMIs {
		onVolume := func(name string) bool {
			claim := d.snapshot.Claims.Get(vmi.Namespace, name)
			if claim == nil {
				return false
			}
			volume := d.snapshot.Volumes.Get("", claim.Spec.VolumeName)
			return claim.Spec.VolumeName == nameOrHandle ||
				volume != nil && volume.Spec.CSI != nil && volume.Spec.CSI.VolumeHandle == nameOrHandle
		}
		if vmi.IsRunning() && slices.ContainsFunc(cluster.DisksOf(vmi), onVolume) {
			users = append(users, cluster.Key(vmi))
		}
	}
	return users
}
