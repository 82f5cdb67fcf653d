// Package kubelet stands in for the kubelet of every node, and for the node
// lifecycle and volume attachment controllers and the pods' garbage collector. No container runs: a pod's life
// is a few timers, which package knob steers.
package kubelet

import (
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

type kubelet struct {
	client kubernetes.Interface
	timers control.Timers

	nodes       *control.Cache[*corev1.Node]
	pods        *control.Cache[*corev1.Pod]
	leases      *control.Cache[*coordinationv1.Lease]
	claims      *control.Cache[*corev1.PersistentVolumeClaim]
	volumes     *control.Cache[*corev1.PersistentVolume]
	attachments *control.Cache[*storagev1.VolumeAttachment]

	podsOn        func(node string) []*corev1.Pod
	candidatesFor func(lease string) []*corev1.Pod
	attachmentsOn func(node string) []*storagev1.VolumeAttachment

	nodeLoop, podLoop, volumeLoop *control.Loop
}

// Register adds the stand-in to a manager, whose node and pod caches it shares.
func Register(
	m *control.Manager, client kubernetes.Interface, nodes *control.Cache[*corev1.Node],
	pods *control.Cache[*corev1.Pod],
) {
	core := client.CoreV1().RESTClient()
	k := &kubelet{
		client:  client,
		nodes:   nodes,
		pods:    pods,
		leases:  control.NewCache(m, client.CoordinationV1().RESTClient(), "leases", &coordinationv1.Lease{}),
		claims:  control.NewCache(m, core, "persistentvolumeclaims", &corev1.PersistentVolumeClaim{}),
		volumes: control.NewCache(m, core, "persistentvolumes", &corev1.PersistentVolume{}),
		attachments: control.NewCache(m, client.StorageV1().RESTClient(), "volumeattachments",
			&storagev1.VolumeAttachment{}),
	}
	k.podsOn = pods.Index("node", func(pod *corev1.Pod) string { return pod.Spec.NodeName })
	k.candidatesFor = pods.Index("lease", func(pod *corev1.Pod) string { return leaseOf(pod).String() })
	k.attachmentsOn = k.attachments.Index("node", func(a *storagev1.VolumeAttachment) string { return a.Spec.NodeName })

	k.nodeLoop = m.NewLoop("node", 1, k.syncNode)
	k.podLoop = m.NewLoop("pod", 4, k.syncPod)
	k.volumeLoop = m.NewLoop("volume", 1, k.syncVolumes)

	nodes.OnTransition(k.nodeChanged)
	pods.OnChange(k.podChanged)
	k.attachments.OnChange(func(a *storagev1.VolumeAttachment) { k.volumeLoop.Add(control.Key{Name: a.Spec.NodeName}) })
	k.claims.OnChange(func(*corev1.PersistentVolumeClaim) { k.queueAllVolumes() })
	k.volumes.OnChange(func(*corev1.PersistentVolume) { k.queueAllVolumes() })
}

func (k *kubelet) nodeChanged(before, after *corev1.Node, deleted bool) {
	if deleted {
		return
	}
	k.nodeLoop.Add(control.KeyOf(after))
	if before == nil || affectsPods(before, after) {
		for _, pod := range k.podsOn(after.Name) {
			k.podLoop.Add(control.KeyOf(pod))
		}
	}
}

// affectsPods reports whether a change of a node makes a difference to its pods.
func affectsPods(before, after *corev1.Node) bool {
	return isDown(before) != isDown(after) || isRebooting(before) != isRebooting(after) ||
		isOutOfService(before) != isOutOfService(after)
}

func (k *kubelet) podChanged(pod *corev1.Pod) {
	k.podLoop.Add(control.KeyOf(pod))
	if len(claimsOf(pod)) > 0 {
		k.volumeLoop.Add(control.Key{Name: pod.Spec.NodeName})
	}
	for _, candidate := range k.candidatesFor(leaseOf(pod).String()) {
		k.podLoop.Add(control.KeyOf(candidate))
	}
}

func (k *kubelet) queueAllVolumes() {
	for _, node := range k.nodes.List() {
		k.volumeLoop.Add(control.KeyOf(node))
	}
}

func isRebooting(node *corev1.Node) bool { return knob.Text(knob.Reboot).Of(node) != "" }

// isDown reports whether a node's pods are out of service.
func isDown(node *corev1.Node) bool { return knob.Dead.Of(node) || isRebooting(node) }

// isFenced reports whether a node is down, and someone has confirmed that with the out-of-service taint.
func isFenced(node *corev1.Node) bool { return isDown(node) && isOutOfService(node) }

func isOutOfService(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key == corev1.TaintNodeOutOfService
	})
}
