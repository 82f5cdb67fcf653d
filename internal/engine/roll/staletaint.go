package roll

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// A roll that is killed leaves its soft taints behind. The next roll or restore removes them.

// StaleTaints returns what RemoveStaleTaints would undo, and changes nothing.
func StaleTaints(ctx context.Context, s *run.Session) []report.Finding {
	names, _ := findStaleTaints(ctx, s)
	var findings []report.Finding
	for _, name := range names {
		findings = append(findings, taintRemoved(name))
	}
	return findings
}

// RemoveStaleTaints removes the taints and the leases of the rolls that were killed. It spares the taints on some
// nodes, and returns those that it removed and those that it could not.
func RemoveStaleTaints(ctx context.Context, s *run.Session, spared []string) (removed, left []report.Finding) {
	names, rolls := findStaleTaints(ctx, s)
	names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(spared, name) })
	s.Client.ForgetRolls(ctx, rolls)
	if len(names) == 0 {
		return nil, nil
	}
	left = newPendingTaints(s).remove(ctx, names)
	for _, name := range names {
		if !run.HasFinding(left, reconcile.NodeRef(name)) {
			removed = append(removed, taintRemoved(name))
		}
	}
	return removed, left
}

// removeStaleTaintsOrWarn is RemoveStaleTaints for a roll, to which a taint that stays is only worth a warning.
func removeStaleTaintsOrWarn(ctx context.Context, s *run.Session, spared []string, planned *report.Report) {
	removed, left := RemoveStaleTaints(ctx, s, spared)
	for _, finding := range removed {
		s.Log.For(finding.Name).Did(finding.Object, "%s", finding.Message)
	}
	for _, finding := range left {
		planned.Warnings = append(planned.Warnings, finding.String())
	}
}

// findStaleTaints returns the nodes that have the taint and that no live roll has, and all the rolls that have any
// tainted node. If it cannot tell which rolls are alive, it returns nothing.
func findStaleTaints(ctx context.Context, s *run.Session) (names []string, rolls []kube.OtherRoll) {
	for _, node := range cluster.Filter(s.Snapshot().Nodes, undo.Pending) {
		names = append(names, node.Name)
	}
	if len(names) == 0 {
		return nil, nil
	}
	rolls, err := s.Client.OtherRolls(ctx, names, nil, func(kube.OtherRoll) {})
	if err != nil {
		return nil, nil
	}
	inLiveRoll := sets.New[string]()
	for _, other := range rolls {
		if other.Live {
			inLiveRoll.Insert(other.Nodes...)
		}
	}
	return slices.DeleteFunc(names, inLiveRoll.Has), rolls
}

func taintRemoved(node string) report.Finding {
	why := report.Why{
		Reason:  report.ReasonOurChange,
		Message: "taint " + undo.PendingTaint + " of a killed roll removed",
	}
	return report.Finding{Object: reconcile.NodeRef(node), Why: why}
}
