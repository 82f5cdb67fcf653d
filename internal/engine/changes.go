package engine

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// changeKind is one kind of change that a restore puts back. A restore, its dry run and
// its check of permissions all walk changeKinds, so a new kind needs only an entry there.
type changeKind struct {
	name changeName
	// find returns what is outstanding. It changes nothing.
	find func(*nodeRestore, *cluster.Snapshot) []change
	// needs adds the permissions for putting one back in a namespace. It may be nil.
	needs func(*permissions, string)
	// ready reports whether the kind's turn has come. If it is nil, that is at once.
	ready func(*nodeRestore, *cluster.Snapshot) bool
	// undo does what it can without waiting, and returns a hold for the rest.
	undo func(*nodeRestore, context.Context, *cluster.Snapshot) []reconcile.Wait
}

type changeName string

// The kinds whose outcome can differ from what was found.
const kindHandover, kindAway, kindFence changeName = "handover", "away", "fence"

func changeKinds() []changeKind {
	type r = *nodeRestore
	return []changeKind{
		{name: "budget", find: r.findBudgets, needs: (*permissions).relax, undo: r.closeBudgets},
		// These need an optional role. A user who lacks it still gets all the rest.
		{name: "surge", find: r.findSurgedPods, undo: r.putPodsBack},
		{name: "policy", find: r.findPolicies, undo: r.removePolicies},
		{name: "migration", find: r.findMigrations, needs: (*permissions).migrate, undo: r.cancelUnwanted},
		{name: "node", find: r.findMarks, needs: (*permissions).mark, ready: r.unfenced, undo: r.removeMarks},
		{name: kindFence, find: r.findFence, undo: r.awaitBoot},
		{name: "note", find: r.findLostVMs, needs: (*permissions).power, ready: r.ownsNote, undo: r.keepNote},
		{name: "loss", find: r.findUnnoticedLosses, needs: (*permissions).power, undo: r.claimUnnoticedLosses},
		{name: "power", find: r.findDownVMs, needs: (*permissions).power, ready: r.inService, undo: r.startVMs},
		// A user who may not withdraw a handover still gets all the rest.
		{name: kindHandover, find: r.findHandovers, ready: r.unmarked, undo: r.withdrawHandovers},
		{name: "unreadable", find: r.findUnreadable, undo: r.reportUnreadable},
		{name: kindAway, find: r.findAway, needs: (*permissions).migrate, ready: r.canBringBack, undo: r.requestAway},
	}
}

// change is something that a restore has to say of an object. Only the first of its other fields that is set counts.
type change struct {
	report.Object
	// obstacle says why it cannot be put back, and effect what putting it back does.
	obstacle *report.Why
	effect   string
	warning  string
}

func (c change) addTo(n *report.Node) {
	switch {
	case c.obstacle != nil:
		n.Unrestored = append(n.Unrestored, report.Finding{Object: c.Object, Why: *c.obstacle})
	case c.effect != "":
		n.Undone = append(n.Undone, report.Finding{
			Object: c.Object,
			Why:    report.Why{Reason: report.ReasonOurChange, Message: c.effect},
		})
	default:
		n.Warnings = appendNew(n.Warnings, c.warning)
	}
}

func (n *nodeRestore) findBudgets(s *cluster.Snapshot) (changes []change) {
	for _, pdb := range undo.OpenBudgets(s, n.name) {
		record, _ := undo.ReadBudget(pdb)
		changes = append(changes, change{
			Object:   reconcile.Ref(report.KindBudget, pdb),
			effect:   "closed (it had " + record.Describe() + ")",
			obstacle: record.Close(pdb.DeepCopy()),
		})
	}
	return changes
}

func (n *nodeRestore) closeBudgets(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	return n.evictor.Sweep(ctx, s, nil)
}

// unwantedMigrations spares those that are bringing VMs home, if that is still wanted.
func (n *nodeRestore) unwantedMigrations(s *cluster.Snapshot) []*cluster.Migration {
	return slices.DeleteFunc(migration.Unfinished(s, n.name), func(m *cluster.Migration) bool {
		vmi := s.VMIs.Get(m.Namespace, m.Spec.VMIName)
		// The VMI names this node a moment before the migration that brings it back has completed.
		homeward := vmi.Status.NodeName != n.name || migration.TargetOf(vmi, m) == n.name
		return n.choice.BringBack && homeward
	})
}

func (n *nodeRestore) findMigrations(s *cluster.Snapshot) (changes []change) {
	for _, m := range n.unwantedMigrations(s) {
		changes = append(changes, change{
			Object: migration.VMOf(m),
			effect: "migration " + m.Name + " cancelled, unless it is too far along",
		})
	}
	return changes
}

func (n *nodeRestore) cancelUnwanted(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	return n.migrator.Cancel(ctx, s, n.name, n.unwantedMigrations(s))
}

// revert takes our changes off a node, and out of its record.
func (n *nodeRestore) revert(node *corev1.Node) (undone []string, left []report.Why) {
	if node == nil {
		return nil, nil
	}
	if record, _ := undo.ReadNode(node); record != nil {
		if n.beside {
			record.Cordon = nil // It has been lifted, so any that is there now is another's.
		}
		undone, left = record.Revert(node)
		record.Write(node)
	}
	if n.choice.Uncordon && node.Spec.Unschedulable {
		node.Spec.Unschedulable = false
		undone = append(undone, "uncordoned")
	}
	return undone, left
}

func (n *nodeRestore) findMarks(s *cluster.Snapshot) (changes []change) {
	node := s.Node(n.name).DeepCopy()
	undone, left := n.revert(node)
	for _, effect := range undone {
		changes = append(changes, change{Object: n.ref(), effect: effect})
	}
	for _, why := range left {
		changes = append(changes, change{Object: n.ref(), obstacle: &why})
	}
	if len(undone) > 0 && !cluster.NodeReady(node) {
		changes = append(changes, change{
			warning: "the node is not Ready: nothing can run on it yet, and a health check may now fence it",
		})
	}
	if node != nil && node.Spec.Unschedulable {
		changes = append(changes, change{warning: "the cordon is someone else's, and stays; --uncordon lifts it"})
	}
	return changes
}

func (n *nodeRestore) removeMarks(ctx context.Context, s *cluster.Snapshot) (waits []reconcile.Wait) {
	undone, left := n.revert(s.Node(n.name).DeepCopy())
	for _, why := range left {
		waits = append(waits, reconcile.WaitBecause(n.ref(), reconcile.Failed, why))
	}
	if len(undone) == 0 {
		return waits
	}
	if failure := n.editNode(ctx, s, "putting it back", func(node *corev1.Node) { n.revert(node) }); len(failure) > 0 {
		return append(waits, failure...)
	}
	for _, effect := range undone {
		n.log.Did(n.ref(), "%s", effect)
	}
	return append(waits,
		reconcile.WaitFor(n.ref(), reconcile.Waiting, report.ReasonSettling, "putting it back").Quiet())
}

// unmarked reports whether the snapshot shows the node as far back as it will go.
func (n *nodeRestore) unmarked(s *cluster.Snapshot) bool {
	undone, _ := n.revert(s.Node(n.name).DeepCopy())
	return len(undone) == 0
}

func (n *nodeRestore) inService(s *cluster.Snapshot) bool { return n.unmarked(s) && !n.fenced(s) }

func (n *nodeRestore) findUnreadable(s *cluster.Snapshot) (changes []change) {
	records := undo.FindProblems(s, n.name)
	for _, finding := range records.Ours() {
		changes = append(changes, change{Object: finding.Object, obstacle: &finding.Why})
	}
	for _, finding := range records.Stray {
		changes = append(changes, change{warning: undo.AsWarning(finding)})
	}
	return changes
}

func (n *nodeRestore) reportUnreadable(_ context.Context, s *cluster.Snapshot) []reconcile.Wait {
	return reconcile.Failures(undo.FindProblems(s, n.name).Ours())
}
