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

// AttachedVolumes returns a Wait for each volume that is attached to a node where
// no pod uses it. A reboot now would keep it from its new pod for minutes.
func (e *Evictor) AttachedVolumes(s *cluster.Snapshot) []reconcile.Wait {
	if !cluster.NodeReady(s.Node(e.node)) {
		return nil // No kubelet will report them unmounted.
	}
	used := volumesInUse(s, e.node)
	var waits []reconcile.Wait
	for _, attachment := range s.Attachments {
		volume := attachment.Spec.Source.PersistentVolumeName
		unused := volume != nil && !used.Has(*volume)
		if attachment.Spec.NodeName != e.node || !unused {
			continue
		}
		ref := report.Object{Kind: report.KindVolume, Name: *volume}
		if stuckBeforeDrain(s, attachment) {
			e.log.WarnOnce(ref, "not waited for: its VolumeAttachment %s was stuck before the drain", attachment.Name)
			continue
		}
		waits = append(waits, DetachWait(attachment))
	}
	return waits
}

// DetachWait returns the Wait for the attachment of a PersistentVolume that has to go.
func DetachWait(attachment *storagev1.VolumeAttachment) reconcile.Wait {
	ref := report.Object{Kind: report.KindVolume, Name: *attachment.Spec.Source.PersistentVolumeName}
	wait := reconcile.WaitFor(ref, reconcile.Waiting, report.ReasonAttached, "waiting for it to detach").
		WithRemedy(remedy.Kubectl("describe", "volumeattachment", attachment.Name))
	if failure := attachment.Status.DetachError; failure != nil {
		wait.Message += ": " + failure.Message
	} else if cluster.Terminating(attachment) {
		wait.Message += "; finalizers: " + strings.Join(attachment.Finalizers, ", ")
		wait.Routine = true
	}
	return wait
}

// volumesInUse returns the names of the PersistentVolumes that the unfinished pods of a node use.
func volumesInUse(s *cluster.Snapshot, node string) sets.Set[string] {
	used := sets.New[string]()
	for _, pod := range s.PodsOn(node) {
		if cluster.Finished(pod) {
			continue
		}
		for _, name := range cluster.ClaimsOf(pod) {
			if claim := s.Claims.Get(pod.Namespace, name); claim != nil {
				used.Insert(claim.Spec.VolumeName)
			}
		}
	}
	return used
}

// stuckBeforeDrain reports whether an attachment was deleted long before the drain began, or has lost its
// volume. No pod waits for it, and waiting ourselves would make the node undrainable.
func stuckBeforeDrain(s *cluster.Snapshot, attachment *storagev1.VolumeAttachment) bool {
	record, _ := undo.ReadNode(s.Node(attachment.Spec.NodeName))
	longOverdue := record != nil && cluster.Terminating(attachment) &&
		record.Time.Sub(attachment.DeletionTimestamp.Time) > forcedDetach
	volumeGone := s.Volumes.Get("", *attachment.Spec.Source.PersistentVolumeName) == nil
	return longOverdue || volumeGone
}
