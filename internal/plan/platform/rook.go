package platform

import (
	corev1 "k8s.io/api/core/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
)

// StrandedBySoftTaint reports whether a pod's operator would give up on the pod's node because of a PreferNoSchedule
// taint. Rook takes every taint that its OSDs do not tolerate for a hard one: it neither prepares nor updates the OSDs
// of such a node. A finished pod counts too, since it shows that Rook looks for disks there.
func StrandedBySoftTaint(pod *corev1.Pod, taint corev1.Taint) bool {
	app := pod.Labels["app"]
	if app != "rook-ceph-osd" && app != "rook-ceph-osd-prepare" {
		return false
	}
	const comparisonOperators = false
	return !schedulinghelper.TolerationsTolerateTaint(klog.Logger{}, pod.Spec.Tolerations, &taint, comparisonOperators)
}
