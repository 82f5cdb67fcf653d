package drain

import (
	"cmp"
	"context"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Roll is what the drain of one node has to do with the other nodes of its roll.
type Roll interface {
	// Migrator returns the one that all the roll's drains share, since they share KubeVirt's migration slots.
	Migrator() *migration.Migrator
	// Hints returns what the node's plan has to know of the other nodes.
	Hints() plan.RollHints
	// Returning names the other nodes that will be back in service whatever this one does.
	Returning() []string
	// Planned is told of each new plan of the node.
	Planned(*plan.Node)
	// Failed is told of a failure before --restore-on-failure restores the node.
	Failed(context.Context, error)
}

// migrateWhileOthersAreOut has work left while the drain can be finished only once other nodes of its roll are back.
// Meanwhile it migrates the node's VMs, and takes nothing down.
func (d *Drain) migrateWhileOthersAreOut(ctx context.Context, s *cluster.Snapshot) (unfinished bool) {
	if d.roll == nil {
		return false
	}
	n := d.nodes[0]
	returning := d.roll.Returning()
	cause := n.plan.WaitsBecause
	if blockers := n.plan.Report().AllBlockers(); len(blockers) > 0 && len(returning) > 0 {
		cause = blockers[0].String()
	}
	if cause == "" {
		return false
	}
	var unrecorded []reconcile.Wait
	if len(n.plan.MakeRoom) > 0 {
		unrecorded = n.markNode(ctx, s, notYetEmpty) // No later plan would follow a move that the record lacks.
		n.Waits = append(n.Waits, unrecorded...)
	}
	if len(n.plan.Blockers)+len(unrecorded) == 0 {
		d.removeVMs(ctx, s)
	}
	if !slices.ContainsFunc(n.Waits, func(w reconcile.Wait) bool { return w.Migration != nil }) {
		n.Progress.Stage = "Waiting for other nodes"
		n.TimeoutsPaused = len(returning) > 0
	}
	others := cmp.Or(text.ShortList(returning), "another node")
	n.Waits = append(n.Waits, reconcile.WaitFor(n.Ref(), reconcile.Waiting, report.ReasonOthersOut,
		"only its VMs move until %s is back: %s", others, cause))
	return true
}

// yieldToSafetyLocks stops the stall timeout while a drain waits for a budget that an operator holds shut, if that
// operator may only be waiting for an earlier node of the roll.
func (d *Drain) yieldToSafetyLocks() {
	n := d.nodes[0]
	if d.roll == nil || !run.AnyWaitBecause(n.Waits, report.ReasonSafetyLock) {
		return
	}
	if len(d.roll.Hints().OutEarlier) > 0 && !reconcile.AnyFailed(n.Waits) {
		n.TimeoutsPaused = true
	}
}
