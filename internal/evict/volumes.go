package evict

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/loop"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// attachedVolumes returns a hold for each volume that is attached to a node where
// no pod uses it. A reboot now would keep it from its new pod for minutes.
func attachedVolumes(s *cluster.Snapshot, node string) []loop.Hold {
	if !cluster.NodeReady(s.Node(node)) {
		return nil // No kubelet will report them unmounted.
	}
	used := sets.New[string]()
	for _, pod := range s.PodsOn(node) {
		for _, name := range cluster.ClaimsOf(pod) {
			if claim := s.Claims.Get(pod.Namespace, name); claim != nil && !cluster.Finished(pod) {
				used.Insert(claim.Spec.VolumeName)
			}
		}
	}
	var holds []loop.Hold
	for _, attachment := range s.Attachments {
		volume := attachment.Spec.Source.PersistentVolumeName
		if attachment.Spec.NodeName != node || volume == nil || used.Has(*volume) {
			continue
		}
		hold := loop.On(report.Object{Kind: report.KindVolume, Name: *volume}, loop.Waiting, report.ReasonAttached, "waiting for it to detach").
			Remedied("kubectl describe volumeattachment %s", attachment.Name)
		if failure := attachment.Status.DetachError; failure != nil {
			hold.Message += ": " + failure.Message
		} else if cluster.Terminating(attachment) {
			hold.Message, hold.Routine = hold.Message+"; finalizers: "+strings.Join(attachment.Finalizers, ", "), true
		}
		holds = append(holds, hold)
	}
	return holds
}
