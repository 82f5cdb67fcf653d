package lifecycle

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// EndVerdict says what the end of a guest means for a run.
type EndVerdict int

const (
	// VerdictOpen means that the cluster has yet to show why the guest ended.
	VerdictOpen EndVerdict = iota
	// VerdictStopped means that it is off by its owner's wish or by ours, and stays so.
	VerdictStopped
	// VerdictRestart means that it is to be brought back, and that its end is no failure of this run: another
	// tool was allowed to take it down.
	VerdictRestart
	// VerdictLost means that it went down with nobody's consent. It is brought back, and the run fails.
	VerdictLost
)

// GuestEnd is the verdict on a guest that has ended.
type GuestEnd struct {
	Verdict EndVerdict
	// Why is zero for an ordinary stop or restart.
	report.Why
}

// JudgeEnd judges a VMI that has ended or gone, during the drain of its node. vmi is the last version of it that was
// seen, and discarded are the VMs that the user has given up. If the end left no trace, the verdict is mostly open:
// see JudgeUnseenEnd.
func JudgeEnd(s *cluster.Snapshot, discarded []types.NamespacedName, vmi *cluster.VMI) GuestEnd {
	ending := s.ObservedEndOf(vmi.UID)
	if ending.Cause == cluster.EndUnknown && podWentAtArrival(s, vmi) {
		node := vmi.Status.NodeName
		return describeLoss(vmi, node, "its pod on "+node+" was deleted")
	}
	resident := undo.OfNode(s, ending.Node).Resident(vmi.Namespace, vmi.Name)
	isDiscarded := slices.Contains(discarded, types.NamespacedName{Namespace: vmi.Namespace, Name: vmi.Name})
	end := judgeEnding(ending, podRemoval{
		evictable:       ShutsDownOnEviction(s, vmi),
		handedOver:      resident != nil && s.EvictionStrategy(vmi) == virtv1.EvictionStrategyExternal,
		shutdownPlanned: resident != nil && resident.Down,
		neverRestarted:  IsReplica(vmi) || isDiscarded,
	})
	if end.Verdict == VerdictLost {
		return describeLoss(vmi, ending.Node, end.Message)
	}
	return end
}

// podRemoval says why the removal of a guest's launcher could be in order. With none of these, it loses the guest.
type podRemoval struct {
	// evictable is set if its eviction strategy lets an eviction power it off.
	evictable bool
	// handedOver is set if a drain has asked its own controller to take it off the node.
	handedOver bool
	// shutdownPlanned is set if a drain was about to shut it down.
	shutdownPlanned bool
	// neverRestarted is set if no drain would start it again: it is a replica, or the user has given it up.
	neverRestarted bool
}

// judgeEnding judges an end by what the watches saw of it. The verdict is open if that is not enough, and the message
// of a loss has only its cause. Both JudgeEnd and StateOfNoted build on it.
func judgeEnding(ending cluster.ObservedEnd, allowed podRemoval) GuestEnd {
	node := ending.Node
	switch ending.Cause {
	case cluster.EndStopped:
		return GuestEnd{Verdict: VerdictStopped}
	case cluster.EndPoweredOff:
		return newEnd(VerdictStopped, report.ReasonShuttingDown, "its guest shut itself down on "+node)
	case cluster.EndEvicted, cluster.EndPodRemoved:
		return judgePodRemoval(ending, allowed)
	case cluster.EndCrashed:
		if ending.Failed {
			return lost("it crashed on " + node)
		}
		return lost("its pod on " + node + " failed")
	case cluster.EndUndecided:
		// Whatever its launcher goes on to show, a guest that has failed is lost unless its pod could be removed.
		removable := allowed.evictable || allowed.handedOver || allowed.shutdownPlanned
		if ending.Failed && !removable {
			return lost("it crashed on " + node)
		}
	}
	return GuestEnd{Verdict: VerdictOpen}
}

// judgePodRemoval judges a guest that ended because its launcher was evicted or deleted.
func judgePodRemoval(ending cluster.ObservedEnd, allowed podRemoval) GuestEnd {
	stoppedByDrain := allowed.shutdownPlanned && allowed.neverRestarted
	switch {
	case allowed.handedOver || stoppedByDrain:
		return GuestEnd{Verdict: VerdictStopped} // That is how its controller, or a drain, stops such a VM.
	case allowed.evictable && ending.Cause == cluster.EndEvicted:
		return newEnd(VerdictRestart, report.ReasonEvicted,
			"another tool evicted it from "+ending.Node+", as its eviction strategy allows")
	case allowed.shutdownPlanned:
		return newEnd(VerdictRestart, report.ReasonEvicted,
			"it was due to go down, and something else removed its pod on "+ending.Node+" first")
	}
	return lost("its pod on " + ending.Node + " was deleted")
}

// JudgeUnseenEnd judges a VMI whose end left no trace, as during an outage of the API server. Unless it has failed, it
// is taken to have been stopped, and is not started unasked.
func JudgeUnseenEnd(s *cluster.Snapshot, vmi *cluster.VMI) GuestEnd {
	if failedUnasked(vmi) {
		node := vmi.Status.NodeName
		return describeLoss(vmi, node, "it crashed on "+node)
	}
	vm := s.VMOf(vmi)
	explained := vm == nil || WantedOff(vm) || hasRecord(vm)
	if explained {
		return GuestEnd{Verdict: VerdictStopped}
	}
	return newEnd(VerdictStopped, report.ReasonShuttingDown, unseenEnd)
}

const unseenEnd = "its guest has stopped, and nothing shows whether that was its owner's wish; ask, and start it if not"

// failedUnasked reports whether a VMI has failed with nobody stopping it. An owner's stop would have deleted it.
func failedUnasked(vmi *cluster.VMI) bool {
	return vmi.Status.Phase == virtv1.Failed && !cluster.Terminating(vmi)
}

func newEnd(verdict EndVerdict, reason report.Reason, message string) GuestEnd {
	return GuestEnd{Verdict: verdict, Why: report.Why{Reason: reason, Message: message}}
}

func lost(message string) GuestEnd { return newEnd(VerdictLost, report.ReasonGuestLost, message) }

// describeLoss returns the verdict on a guest that was lost on a node, for some cause. It names the migration, if one
// was involved.
func describeLoss(vmi *cluster.VMI, node, cause string) GuestEnd {
	state := vmi.Status.MigrationState
	failedInPostCopy := state != nil && state.Failed && state.Mode == virtv1.MigrationPostCopy
	switch {
	case failedInPostCopy:
		return lost("the guest was lost during its migration to " + state.TargetNode + ", which failed in post-copy")
	case !endedAtSwitchOver(vmi):
		return lost("the guest was lost: " + cause)
	case state.TargetNode == node:
		return lost("the guest was lost as it arrived from " + state.SourceNode + ": " + cause)
	}
	return lost("the guest was lost during its migration from " + state.SourceNode + " to " + state.TargetNode)
}

// endedAtSwitchOver reports whether a VMI ended during a migration, or within moments of one.
func endedAtSwitchOver(vmi *cluster.VMI) bool {
	// This allows for the default grace period, which a guest whose pod is deleted may use up.
	const moments = time.Minute
	state := vmi.Status.MigrationState
	hasMigrated := state != nil && state.StartTimestamp != nil
	if !hasMigrated || !vmi.IsFinal() {
		return false
	}
	return state.EndTimestamp == nil || endedAt(vmi).Sub(state.EndTimestamp.Time) <= moments
}

// podWentAtArrival reports whether a VMI ended as it arrived on a node, and its pod there is gone. That pod must have
// been deleted, since a guest that shuts itself down leaves its pod behind.
func podWentAtArrival(s *cluster.Snapshot, vmi *cluster.VMI) bool {
	if cluster.Terminating(vmi) || !endedAtSwitchOver(vmi) {
		return false
	}
	state := vmi.Status.MigrationState
	return state.TargetNode == vmi.Status.NodeName && s.Pods.Get(vmi.Namespace, state.TargetPod) == nil
}

// endedAt returns when a VMI entered its phase, which must be a final one.
func endedAt(vmi *cluster.VMI) time.Time { return cluster.PhaseEntered(vmi, vmi.Status.Phase) }

// ShutsDownOnEviction reports whether KubeVirt lets an eviction power a guest off.
func ShutsDownOnEviction(s *cluster.Snapshot, vmi *cluster.VMI) bool {
	switch s.EvictionStrategy(vmi) {
	case virtv1.EvictionStrategyNone:
		return true
	case virtv1.EvictionStrategyLiveMigrateIfPossible:
		return !vmi.IsMigratable()
	}
	return false
}
