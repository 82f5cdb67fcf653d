package restore

import (
	"context"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// changeKind is one kind of change that a restore undoes. A restore, its dry run and its check of permissions all
// walk changeKinds, so a new kind needs only an entry there.
type changeKind struct {
	name kindName
	// find returns what is outstanding. It changes nothing.
	find func(*cluster.Snapshot) []change
	// needs adds the permissions for undoing one change in a namespace. It may be nil.
	needs func(p *run.Permissions, namespace string)
	// ready reports whether the kind's turn has come. If it is nil, that is at once.
	ready func(*cluster.Snapshot) bool
	// undo does what it can without waiting, and returns a wait for the rest.
	undo func(context.Context, *cluster.Snapshot) []reconcile.Wait
}

type kindName string

// The kinds whose outcome can differ from what was found.
const (
	kindFence    kindName = "fence"
	kindHandover kindName = "handover"
	kindReturn   kindName = "return"
)

// changeKinds lists the kinds of change in the order in which a step works on them.
func (n *nodeRestore) changeKinds() []changeKind {
	if n.leftOut {
		return n.kindsWhileLeftOut()
	}
	migrate := (*run.Permissions).Migrate
	start := (*run.Permissions).StopAndStart
	return []changeKind{
		{name: "budget", find: n.findBudgets, needs: (*run.Permissions).RelaxBudgets, undo: n.closeBudgets},
		// The next three need an optional role. A user who lacks it still gets all the rest.
		{name: "surge", find: n.findSurgedPods, undo: n.evictor.PutBack},
		{name: "policy", find: n.findPolicies, undo: n.removePolicies},
		{name: "hold", find: n.findHolds, ready: n.isByHand, undo: n.releaseHolds},
		{name: "migration", find: n.findMigrations, needs: migrate, undo: n.cancelMigrations},
		{name: "node", find: n.findMarks, ready: n.notFenced, undo: n.removeMarks},
		{name: kindFence, find: n.findFence, undo: n.awaitBoot},
		{name: "note", find: n.findLostNotedVMs, needs: start, ready: n.isByHand, undo: n.UpdateNote},
		{name: "loss", find: n.findUnnoticedLosses, needs: start, undo: n.recordUnnoticedLosses},
		{name: "power", find: n.findDownVMs, needs: start, ready: n.inService, undo: n.startVMs},
		// A user who may not withdraw a handover still gets all the rest.
		{name: kindHandover, find: n.findHandovers, ready: n.marksRemoved, undo: n.withdrawHandovers},
		{name: "unreadable", find: n.findUnreadableRecords, undo: n.failOnUnreadableRecords},
		{name: kindReturn, find: n.findReturns, needs: migrate, ready: n.readyForReturns, undo: n.chooseReturns},
	}
}

// change is one entry of a restore's report. Only the first of obstacle, effect and warning that is set counts.
type change struct {
	report.Object
	// obstacle says why the object cannot be put back.
	obstacle *report.Why
	// effect says how the object stands once it has been put back.
	effect string
	// warning is a sentence that stands by itself, with no object.
	warning string
}

// addTo puts the change into the list of a node's report that it belongs in.
func (c change) addTo(n *report.Node) {
	switch {
	case c.obstacle != nil:
		n.Unrestored = append(n.Unrestored, report.Finding{Object: c.Object, Why: *c.obstacle})
	case c.effect != "":
		why := report.Why{Reason: report.ReasonOurChange, Message: c.effect}
		n.Undone = append(n.Undone, report.Finding{Object: c.Object, Why: why})
	default:
		n.Warnings = cluster.AppendNew(n.Warnings, c.warning)
	}
}

func asWarnings(warnings []string) []change {
	var changes []change
	for _, warning := range warnings {
		changes = append(changes, change{warning: warning})
	}
	return changes
}

// outstanding returns the changes of one kind that the undo records list for the node.
func (n *nodeRestore) outstanding(s *cluster.Snapshot, kind undo.ChangeKind) []change {
	var changes []change
	for _, c := range undo.OutstandingOfKind(s, n.Name, kind) {
		changes = append(changes, change{Object: c.Object, effect: c.Undone, obstacle: c.Obstacle})
	}
	return changes
}

// replaceWithWarning replaces what was to be said of an object by a warning, since it has turned out otherwise.
func (n *nodeRestore) replaceWithWarning(kind kindName, object report.Object, warning string) {
	for i, c := range n.found[kind] {
		if c.Object == object && c.effect != "" {
			n.found[kind][i] = change{warning: warning}
		}
	}
}

// findUnreadableRecords returns an obstacle for each unreadable undo record of the node's maintenance, and a warning
// for each record that the node does not vouch for.
func (n *nodeRestore) findUnreadableRecords(s *cluster.Snapshot) []change {
	problems := undo.FindProblems(s, n.Name)
	var changes []change
	for _, finding := range problems.Ours() {
		changes = append(changes, change{Object: finding.Object, obstacle: &finding.Why})
	}
	for _, finding := range problems.Stray {
		changes = append(changes, change{warning: undo.AsWarning(finding)})
	}
	return changes
}

func (n *nodeRestore) failOnUnreadableRecords(_ context.Context, s *cluster.Snapshot) []reconcile.Wait {
	return reconcile.Failures(undo.FindProblems(s, n.Name).Ours())
}
