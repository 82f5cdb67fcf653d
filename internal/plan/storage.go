package plan

import (
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// warnOfStorage names the risks to disks that no budget guards against.
func (d *drain) warnOfStorage(n *Node) {
	for _, pod := range n.Pods {
		if platform.IsLINSTORSatellite(pod.Object) {
			d.warnOfSatellites(n, pod.Namespace)
		}
		if volume := platform.ServedVolume(pod.Object); volume != "" && pod.Action != report.PodSkip &&
			!cluster.Finished(pod.Object) {
			if users := d.usersOf(volume); len(users) > 0 {
				n.Warn("pod %s serves the disks of VMs, which hang until it runs again: %s",
					pod.Ref(), text.Some(users))
			}
		}
	}
}

func (d *drain) warnOfSatellites(n *Node, namespace string) {
	var down []string
	for _, pod := range d.snapshot.Pods.In(namespace) {
		node := d.snapshot.Node(pod.Spec.NodeName)
		if platform.IsLINSTORSatellite(pod) && node != nil && node != n.object &&
			(!cluster.Ready(pod) || !cluster.NodeReady(node) || slices.Contains(d.names, node.Name) ||
				slices.Contains(d.inMaintenance, node.Name)) &&
			!slices.Contains(nodesOf(d.hints.Earlier), node.Name) { // Those are waited for.
			down = append(down, node.Name)
		}
	}
	if len(down) > 0 {
		n.Warn("LINSTOR is down or in maintenance on %s: a volume with replicas there and here may lose its quorum "+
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
