package lifecycle

import (
	"fmt"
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

// JudgeEnd judges a VMI that has ended or gone. vmi is the last version of it that was seen.
func JudgeEnd(s *cluster.Snapshot, discarded []types.NamespacedName, vmi *cluster.VMI) GuestEnd {
	ending := s.EndingOf(vmi.UID)
	resident := undo.OfNode(s, ending.Node).Resident(vmi.Namespace, vmi.Name)
	dueToGoDown := resident != nil && resident.Down
	evictable := shutsDownOnEviction(s, vmi)
	handedOver := resident != nil && s.EvictionStrategy(vmi) == virtv1.EvictionStrategyExternal
	podRemoved := ending.Cause == cluster.EndEvicted || ending.Cause == cluster.EndPodRemoved

	switch {
	case ending.Cause == cluster.EndStopped:
		return GuestEnd{Verdict: VerdictStopped}
	case ending.Cause == cluster.EndPoweredOff:
		return verdictOn(VerdictStopped, report.ReasonShuttingDown, "its guest shut itself down on %s", ending.Node)
	case podRemoved && handedOver,
		podRemoved && dueToGoDown &&
			(IsReplica(vmi) ||
				slices.Contains(discarded, types.NamespacedName{Namespace: vmi.Namespace, Name: vmi.Name})):
		return GuestEnd{Verdict: VerdictStopped} // That is how its controller, or a drain, stops such a VM.
	case podRemoved && dueToGoDown:
		return verdictOn(VerdictRestart, report.ReasonEvicted,
			"it was due to go down, and something else removed its pod on %s first", ending.Node)
	case ending.Cause == cluster.EndEvicted && evictable:
		return verdictOn(VerdictRestart, report.ReasonEvicted,
			"another tool evicted it from %s, as its eviction strategy allows", ending.Node)
	case podRemoved:
		return lost(vmi, "its pod on %s was deleted", ending.Node)
	case ending.Cause == cluster.EndUndecided && (!ending.Failed || evictable || handedOver || dueToGoDown):
		return GuestEnd{}
	case ending.Failed && ending.Cause != cluster.EndUnknown:
		return lost(vmi, "it crashed on %s", ending.Node)
	case ending.Cause == cluster.EndCrashed:
		return lost(vmi, "its pod on %s failed", ending.Node)
	case podWentAtArrival(s, vmi):
		return lost(vmi, "its pod on %s was deleted", vmi.Status.NodeName)
	}
	return GuestEnd{}
}

// JudgeUnseenEnd is for a VMI whose end left no trace, as during an outage of the API server.
func JudgeUnseenEnd(s *cluster.Snapshot, vmi *cluster.VMI) GuestEnd {
	vm := s.VMOf(vmi)
	switch {
	case vmi.Status.Phase == virtv1.Failed && !cluster.Terminating(vmi):
		return lost(vmi, "it crashed on %s", vmi.Status.NodeName)
	case vm == nil, WantedOff(vm), hasRecord(vm):
		return GuestEnd{Verdict: VerdictStopped}
	}
	return verdictOn(VerdictStopped, report.ReasonShuttingDown, unseenEnd)
}

const unseenEnd = "its guest has stopped, and nothing shows whether that was its owner's wish; ask, and start it if not"

func verdictOn(verdict EndVerdict, reason report.Reason, format string, args ...any) GuestEnd {
	return GuestEnd{Verdict: verdict, Why: report.Why{Reason: reason, Message: fmt.Sprintf(format, args...)}}
}

func lost(vmi *cluster.VMI, format, node string) GuestEnd {
	cause := fmt.Sprintf(format, node)
	state := vmi.Status.MigrationState
	switch {
	case state != nil && state.Failed && state.Mode == virtv1.MigrationPostCopy:
		return verdictOn(VerdictLost, report.ReasonGuestLost,
			"the guest was lost during its migration to %s, which failed in post-copy", state.TargetNode)
	case state == nil, !endedAtSwitchOver(vmi):
		return verdictOn(VerdictLost, report.ReasonGuestLost, "the guest was lost: %s", cause)
	case state.TargetNode == node:
		return verdictOn(VerdictLost, report.ReasonGuestLost, "the guest was lost as it arrived from %s: %s",
			state.SourceNode, cause)
	default:
		return verdictOn(VerdictLost, report.ReasonGuestLost, "the guest was lost during its migration from %s to %s",
			state.SourceNode, state.TargetNode)
	}
}

// endedAtSwitchOver reports whether a VMI ended during a migration, or within moments of one.
func endedAtSwitchOver(vmi *cluster.VMI) bool {
	// This allows for the default grace period, which a guest whose pod is deleted may use up.
	const moments = time.Minute
	state := vmi.Status.MigrationState
	if state == nil || state.StartTimestamp == nil || !vmi.IsFinal() {
		return false
	}
	return state.EndTimestamp == nil || endedAt(vmi).Sub(state.EndTimestamp.Time) <= moments
}

// podWentAtArrival is for an end that no run saw. A guest that shuts itself down leaves its pod behind.
func podWentAtArrival(s *cluster.Snapshot, vmi *cluster.VMI) bool {
	if !vmi.IsFinal() || cluster.Terminating(vmi) || !endedAtSwitchOver(vmi) {
		return false
	}
	state := vmi.Status.MigrationState
	return state.TargetNode == vmi.Status.NodeName && s.Pods.Get(vmi.Namespace, state.TargetPod) == nil
}

// endedAt is for a VMI that is final.
func endedAt(vmi *cluster.VMI) time.Time { return cluster.PhaseEntered(vmi, vmi.Status.Phase) }

// shutsDownOnEviction reports whether KubeVirt lets an eviction power a guest off.
func shutsDownOnEviction(s *cluster.Snapshot, vmi *cluster.VMI) bool {
	strategy := s.EvictionStrategy(vmi)
	return strategy == virtv1.EvictionStrategyNone ||
		strategy == virtv1.EvictionStrategyLiveMigrateIfPossible && !vmi.IsMigratable()
}
