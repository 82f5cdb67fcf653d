package eviction

import (
	"strings"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// forcedDetach is when Kubernetes itself stops waiting for a volume.
const forcedDetach = 6 * time.Minute

// AttachedVolumes returns a hold for each volume that is attached to a node where
// no pod uses it. A reboot now would keep it from its new pod for minutes.
func (e *Evictor) AttachedVolumes(s *cluster.Snapshot) []reconcile.Wait {
	if !cluster.NodeReady(s.Node(e.node)) {
		return nil // No kubelet will report them unmounted.
	}
	used := sets.New[string]()
	for _, pod := range s.PodsOn(e.node) {
		for _, name := range cluster.ClaimsOf(pod) {
			if claim := s.Claims.Get(pod.Namespace, name); claim != nil && !cluster.Finished(pod) {
				used.Insert(claim.Spec.VolumeName)
			}
		}
	}
	var waits []reconcile.Wait
	for _, attachment := range s.Attachments {
		volume := attachment.Spec.Source.PersistentVolumeName
		if attachment.Spec.NodeName != e.node || volume == nil || used.Has(*volume) {
			continue
		}
		ref := report.Object{Kind: report.KindVolume, Name: *volume}
		if leftOver(s, attachment) {
			e.log.WarnOnce(ref, "not waited for: its VolumeAttachment %s was stuck before the drain", attachment.Name)
			continue
		}
		wait := reconcile.WaitFor(ref, reconcile.Waiting, report.ReasonAttached, "waiting for it to detach").
			WithRemedy(remedy.Kubectl("describe", "volumeattachment", attachment.Name))
		if failure := attachment.Status.DetachError; failure != nil {
			wait.Message += ": " + failure.Message
		} else if cluster.Terminating(attachment) {
			wait.Message = wait.Message + "; finalizers: " + strings.Join(attachment.Finalizers, ", ")
			wait.Routine = true
		}
		waits = append(waits, wait)
	}
	return waits
}

// leftOver reports whether an attachment is the debris of something earlier. No
// pod waits for it, and waiting ourselves would make the node undrainable.
func leftOver(s *cluster.Snapshot, attachment *storagev1.VolumeAttachment) bool {
	record, _ := undo.ReadNode(s.Node(attachment.Spec.NodeName))
	longOverdue := record != nil && cluster.Terminating(attachment) &&
		record.Time.Sub(attachment.DeletionTimestamp.Time) > forcedDetach
	return longOverdue || s.Volumes.Get("", *attachment.Spec.Source.PersistentVolumeName) == nil
}
