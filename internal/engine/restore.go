package engine

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/eviction"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// restore is the end of some nodes' maintenance.
type restore struct {
	*worker
	nodes    []*nodeRestore
	migrator *migration.Migrator
}

// nodeRestore is one node's part in a restore.
type nodeRestore struct {
	*starter
	choice   plan.RestoreOptions
	migrator *migration.Migrator
	evictor  *eviction.Evictor
	// guests follows the VMs that are being brought back.
	guests *guestMonitor

	// found has, by the name of its kind, what was outstanding when the work on that kind began.
	found map[changeName][]change
	// requests are for the VMs to bring back.
	requests []migration.Request
	// withdrawn are the VMIs whose handover has been dealt with.
	withdrawn sets.Set[types.UID]
	// order is that of the step in hand.
	order startOrder
	// done is set once nothing holds the node.
	done bool
	// err is why the node's part has ended early.
	err error
}

func (w *worker) newRestore(names []string, choice plan.RestoreOptions) *restore {
	r := &restore{worker: w, migrator: migration.NewMigrator(w.client, w.options, w.log)}
	for _, name := range names {
		n := &nodeRestore{
			starter: w.newStarter(name), choice: choice, found: map[changeName][]change{},
			withdrawn: sets.New[types.UID](),
			migrator:  r.migrator, evictor: eviction.NewEvictor(name, w.client, w.options, w.log),
		}
		n.guests = n.newGuestMonitor(n.power, r.migrator, func(warning string) { n.warn(warning) })
		r.nodes = append(r.nodes, n)
	}
	return r
}

// restore ends the maintenance of nodes, which must be locked.
func (s *session) restore(ctx context.Context, names []string, choice plan.RestoreOptions) (*report.Report, error) {
	r := s.newRestore(names, choice)
	if err := s.require(ctx, r.permissions(s.client.Snapshot())); err != nil {
		return nil, err
	}
	for _, n := range r.nodes {
		n.Spent = time.Since(s.began)
	}
	return r.run(ctx)
}

// outstanding reports what the restore would do.
func (r *restore) outstanding(s *cluster.Snapshot) *report.Report {
	result := plan.NewReport(report.Restored)
	var allDown []*cluster.VM
	var allAway []*plan.VM
	for _, n := range r.nodes {
		node := plan.NewNodeReport(n.name, report.Restored)
		down := undo.DownVMs(s, n.name)
		away := n.away(s)
		node.Estimate, node.Timeline = plan.TimeRestore(s, r.options, down, away)
		allDown = append(allDown, down...)
		allAway = append(allAway, away...)
		for _, kind := range changeKinds() {
			for _, c := range kind.find(n, s) {
				c.addTo(&node)
			}
		}
		if len(node.Unrestored) > 0 {
			node.Result = report.Incomplete
		}
		result.Nodes = append(result.Nodes, node)
	}
	result.Estimate, _ = plan.TimeRestore(s, r.options, allDown, allAway)
	return result
}

func (r *restore) permissions(s *cluster.Snapshot) (all permissions) {
	all.mark("") // To drop the record.
	for _, n := range r.nodes {
		for _, kind := range changeKinds() {
			for _, c := range kind.find(n, s) {
				if kind.needs != nil && c.Name != "" {
					kind.needs(&all, c.Namespace)
				}
			}
		}
	}
	return all
}

func (r *restore) run(ctx context.Context) (*report.Report, error) {
	var err error
	// A node that runs out of time or loses its lock drops out, and the others go on.
	for left := slices.Clone(r.nodes); len(left) > 0; {
		err = r.loop(ctx, r.options.StallTimeout,
			func(ctx context.Context, s *cluster.Snapshot) error { return r.step(ctx, s, left) }, tasksOf(left)...)
		endsAll := err == nil || ctx.Err() != nil || reconcile.GaveUp(err)
		left = slices.DeleteFunc(left, func(n *nodeRestore) bool {
			if !n.done && (endsAll || n.Expired()) {
				n.err = cmp.Or(n.err, err)
			}
			return endsAll || n.done || n.err != nil
		})
	}
	unclosed := make([][]report.Finding, len(r.nodes))
	for i, n := range r.nodes {
		unclosed[i] = n.closeAll(ctx, n.evictor)
	}
	bringing := cluster.Filter(r.nodes, func(n *nodeRestore) bool { return len(n.requests) > 0 })
	if err := r.cancelMigrations(ctx, r.migrator, err, tasksOf(bringing)); err != nil {
		bringing[0].warn("could not tidy up the migrations: " + err.Error())
	}
	for _, n := range bringing {
		if !n.done {
			n.lookOnceMore(ctx, n.err, n.guests)
		}
	}
	result := plan.NewReport(report.Restored)
	first := error(nil)
	for i, n := range r.nodes {
		node := n.finish(ctx, unclosed[i])
		// Where nothing is merely unfinished, the findings say it all.
		result.Nodes = append(result.Nodes, node)
		if len(node.Remaining) > 0 || len(node.Unrestored) == 0 {
			first = cmp.Or(first, n.err)
		}
	}
	return result, incomplete(first)
}

func (r *restore) step(ctx context.Context, s *cluster.Snapshot, nodes []*nodeRestore) error {
	var ready []*nodeRestore
	var requests []migration.Request
	down := map[*starter][]*cluster.VM{}
	for _, n := range nodes {
		if !n.fenced(s) {
			down[n.starter] = undo.DownVMs(s, n.name)
		}
	}
	order := orderStarts(s, down)
	for _, n := range nodes {
		if n.done {
			continue
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		n.Waits = nil
		n.order = order
		n.timeline.enter(report.StageRestore)
		if err := r.locks.Check(n.name); err == nil {
			n.undo(ctx, s)
		} else if n.err = n.awaitLock(err); n.err != nil {
			return n.err
		}
		if len(n.Waits) == 0 {
			ready = append(ready, n)
			requests = append(requests, n.requests...)
		}
	}
	moving := r.migrator.Serve(ctx, s, requests)
	for _, n := range ready {
		n.noteMoves(s, slices.Concat(n.guests.step(ctx, s), moving.Waits[n.name]))
		if len(n.Waits) == 0 && n.hasRecord(s) {
			n.warn(leftOff(s, n.name)...)
			n.Waits = n.editNode(ctx, s, "clearing its record", func(node *corev1.Node) {
				undo.Finish(s, node)
				if !n.beside {
					undo.DropNote(node)
				}
			})
		}
		n.done = len(n.Waits) == 0
		if n.done {
			n.timeline.close()
		}
	}
	return nil
}

// hasRecord reports whether the node has a record or a note to drop, or a list of VMs that are now home.
func (n *nodeRestore) hasRecord(s *cluster.Snapshot) bool {
	node := s.Node(n.name)
	if note, _ := undo.ReadNote(node); note != nil && !n.beside {
		return true
	}
	if node == nil || !n.choice.BringBack {
		return undo.OfNode(s, n.name) != nil
	}
	list, _ := undo.ReadAway(node)
	return list != nil || undo.OfNode(s, n.name) != nil
}

// undo lets no kind of change wait for an earlier one that it does not need: closing a
// budget may itself have to wait for a webhook that runs only once the cordon is lifted.
func (n *nodeRestore) undo(ctx context.Context, s *cluster.Snapshot) {
	for _, kind := range changeKinds() {
		if kind.ready != nil && !kind.ready(n, s) {
			continue
		}
		if _, begun := n.found[kind.name]; !begun {
			n.found[kind.name] = kind.find(n, s)
		}
		n.Waits = append(n.Waits, kind.undo(n, ctx, s)...)
	}
	down := len(undo.DownVMs(s, n.name))
	total := max(n.progress.VMs.Total, down)
	n.progress = report.Progress{Stage: "Restoring", VMs: report.Count{Done: total - down, Total: total}}
}

func (n *nodeRestore) warn(warnings ...string) { n.warnings = append(n.warnings, warnings...) }

// retract takes back what was to be said of an object, since it has turned out otherwise.
func (n *nodeRestore) retract(kind changeName, object report.Object, warning string) {
	for i, c := range n.found[kind] {
		if c.Object == object && c.effect != "" {
			n.found[kind][i] = change{warning: warning}
		}
	}
}

// finish sorts the last holds into what is merely unfinished and what could not be done.
func (n *nodeRestore) finish(ctx context.Context, unclosed []report.Finding) report.Node {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	s := n.client.Snapshot()
	if err := n.migrator.ResetAttempts(ctx, s, n.name, func(report.Object) bool { return true }); err != nil {
		n.warn(err.Error())
	}
	n.guests.conclude()
	node := plan.NewNodeReport(n.name, report.Restored)
	node.Timeline = n.timeline.close()
	node.Unrestored = unclosed
	if n.err != nil || len(unclosed) > 0 {
		node.Result = report.Incomplete
	}
	for _, wait := range n.Waits {
		moving := slices.ContainsFunc(n.requests, func(r migration.Request) bool { return r.VM() == wait.Object }) ||
			n.guests.holding(wait.Object)
		switch {
		case slices.ContainsFunc(unclosed, func(f report.Finding) bool { return f.Object == wait.Object }):
		case moving || wait.Reason == report.ReasonFenced || !reconcile.GaveUp(n.err) && wait.State != reconcile.Failed:
			node.Remaining = append(node.Remaining, wait.Finding)
		default:
			if wait.State != reconcile.Failed || wait.Remedies == "" {
				wait.Remedies = remedy.Append(wait.Remedies, remedy.Say("once that is mended").Restore(n.args()...))
			}
			node.Unrestored = append(node.Unrestored, wait.Finding)
		}
	}
	for _, kind := range changeKinds() {
		for _, c := range n.found[kind.name] {
			if c.obstacle == nil &&
				(node.Result == report.Restored || c.effect == "" || !n.isOutstanding(s, kind, c.Object)) {
				c.addTo(&node)
			}
		}
	}
	node.Warnings = appendNew(node.Warnings, n.warnings...)
	if node.Result == report.Restored && len(node.Undone) > 0 {
		n.announce(ctx, s, "Restored", "maintenance ended by %s", n.user)
	}
	return node
}

func (n *nodeRestore) isOutstanding(s *cluster.Snapshot, kind changeKind, object report.Object) bool {
	return slices.ContainsFunc(kind.find(n, s), func(c change) bool { return c.Object == object && c.effect != "" }) ||
		object.Kind != report.KindNode &&
			slices.ContainsFunc(n.Waits, func(h reconcile.Wait) bool { return h.Object == object })
}

// args are those of a suggested restore. It goes on with what this one was asked to do.
func (n *nodeRestore) args(flags ...string) []string {
	args := []string{n.name}
	if n.choice.BringBack {
		args = append(args, "--bring-back")
	}
	return append(args, flags...)
}
