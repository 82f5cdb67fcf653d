package roll

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/restore"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// planBringBack adds --bring-back to a roll's plan, with the permissions that it needs.
func planBringBack(s *run.Session, planned *run.Planned[rollPlan]) {
	if planned.Report.Result == report.Blocked {
		return
	}
	rolling := planned.Plan.schedule
	homes := newRollRun(planned.Snapshot, rolling.ID).Homes(planned.Snapshot)
	// A roll that is over has closed its lists, so Homes no longer has those.
	for _, name := range rolling.Finished() {
		for _, vmi := range undo.AwayFrom(planned.Snapshot, planned.Snapshot.Node(name)) {
			homes[cluster.Key(vmi)] = vmi.Home
		}
	}
	plan.ForecastReturns(planned.Snapshot, s.Options, planned.Report, homes)
	for _, move := range planned.Report.BringBack {
		planned.Plan.needs.Migrate(move.Namespace)
	}
}

// bringBack migrates the VMs home, if that has been asked for, and adds it to the report. A roll
// that has stopped, or whose window is over, leaves it to the next run.
func (r *roll) bringBack(ctx context.Context, result *report.Report) error {
	if !r.options.BringBack {
		return nil
	}
	homes := r.nodesWithVMsAway(result)
	if len(homes) == 0 {
		return nil
	}
	if cause := r.whyNotBringBack(ctx, result); cause != nil {
		result.Warnings = append(result.Warnings,
			"no VM has been brought back: the run that finishes the roll does that, and so does restore --bring-back")
		return cause
	}
	ctx, cancel := r.untilStopRequest(ctx)
	defer cancel()
	session := r.Fork(r.Session.Log, 0)
	defer session.Close(ctx)
	session.RestartTimeout()
	if err := session.Lock(ctx, kube.LockRequest{Purpose: cluster.LockRestore}, homes...); err != nil {
		return err
	}
	// Someone may have taken a node out while we waited for its lock.
	before := session.Snapshot()
	homes = cluster.Filter(homes, func(name string) bool { return isInService(before.Node(name)) })
	options := restore.Options{RestoreOptions: plan.RestoreOptions{BringBack: true}}
	restored, err := restore.Run(ctx, session, homes, options)
	if restored != nil {
		addBringBack(result, restored)
		result.BringBack = arrivals(before, session.Snapshot(), homes)
	}
	return err
}

// whyNotBringBack returns the cause for which the VMs have to stay where they are for now, or nil.
func (r *roll) whyNotBringBack(ctx context.Context, result *report.Report) error {
	missesWindow := func(n report.Node) bool { return run.HasReason(n.Remaining, report.ReasonDeadline) }
	until := r.options.Until
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case r.stopped:
		return errCalledOff
	case slices.ContainsFunc(result.Nodes, missesWindow), !until.IsZero() && time.Now().After(until):
		return errors.New("the window has no time for it")
	}
	return nil
}

// nodesWithVMsAway returns the nodes that have VMs to bring back: the finished ones, and those that were skipped after
// VMs had left them. It leaves out, with a warning in the report, one that is no longer in service: a restore of it
// would end someone else's maintenance.
func (r *roll) nodesWithVMsAway(result *report.Report) []string {
	s := r.Snapshot()
	var names []string
	skipped := cluster.Filter(r.schedule.Pending(), func(name string) bool {
		node := s.Node(name)
		return node != nil && len(r.thisRun.Noted(node)) > 0
	})
	for _, name := range slices.Concat(r.schedule.Finished(), skipped) {
		node := s.Node(name)
		switch {
		case node == nil || len(undo.AwayFrom(s, node)) == 0:
			continue
		case isInService(node):
			names = append(names, name)
		default:
			result.Warnings = append(result.Warnings, "no VM is brought back to "+name+", which is out of service")
		}
	}
	return names
}

// isInService reports whether a node, which may be nil, takes VMs and is in nobody's maintenance.
func isInService(node *corev1.Node) bool {
	if node == nil || node.Spec.Unschedulable {
		return false
	}
	inMaintenance := node.Annotations[undo.Annotation] != "" || node.Annotations[undo.NoteAnnotation] != ""
	return cluster.NodeReady(node) && !inMaintenance
}

// addBringBack adds to the nodes of a roll's report what a restore with --bring-back has left undone, or warns of.
func addBringBack(result, restored *report.Report) {
	for _, after := range restored.Nodes {
		n := &result.Nodes[slices.Index(namesOf(result.Nodes), after.Name)]
		if n.Result == report.Restored {
			n.Result = after.Result
		}
		n.Warnings = cluster.AppendNew(n.Warnings, after.Warnings...)
		n.Remaining = append(n.Remaining, after.Remaining...)
		n.Unrestored = append(n.Unrestored, after.Unrestored...)
	}
}

// arrivals returns the VMs that some nodes list as away in one snapshot, and that are home in a later one.
func arrivals(before, after *cluster.Snapshot, names []string) []report.Move {
	var moves []report.Move
	for _, name := range names {
		for _, vmi := range undo.AwayFrom(before, before.Node(name)) {
			if now := after.VMIs.Get(vmi.Namespace, vmi.Name); now != nil && now.Status.NodeName == vmi.Home {
				move := report.Move{Namespace: vmi.Namespace, Name: vmi.Name, From: vmi.Status.NodeName, To: vmi.Home}
				moves = append(moves, move)
			}
		}
	}
	return moves
}
