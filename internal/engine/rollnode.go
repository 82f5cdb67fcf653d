package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/schedule"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// The ways in which a turn ends early.
var (
	errDeleted    = errors.New("the node has been deleted")
	errNotNow     = errors.New("it may no longer go")
	errNowBlocked = errors.New("the cluster has changed, and its drain is now blocked")
	errCalledOff  = errors.New("the roll is stopping")
	errPrecheck   = errors.New("the precheck has not passed")
)

// nodeRoll is one node's turn in a roll.
type nodeRoll struct {
	*nodeTask
	session *session
	roll    *roll
	// number counts from 1.
	number  int
	callOff context.CancelCauseFunc

	result   report.Node
	warnings []string
	place    *undo.Roll
	// touched is set once the node may have been changed.
	touched bool
	// commandBegan is zero if that was in an earlier run. rebootTime is from then until the node had settled.
	commandBegan time.Time
	rebootTime   time.Duration
	// waited is how much of the settle timeout has been used.
	waited time.Duration

	// budgets are those over what its drain moves. The roll's mutex guards them, and failure.
	budgets sets.Set[string]
	failure error
}

func (r *roll) newTurn(name string, number int) *nodeRoll {
	s := r.session.fork(r.session.log.For(name).Counting(r.count()), r.begun)
	n := &nodeRoll{
		nodeTask: s.newTask(name),
		session:  s,
		roll:     r,
		number:   number,
		budgets:  sets.New[string](),
		result:   plan.NewNodeReport(name, report.Incomplete),
	}
	if i := slices.IndexFunc(r.planned.Nodes, func(planned report.Node) bool { return planned.Name == name }); i >= 0 {
		n.result.Estimate = r.planned.Nodes[i].Estimate
	}
	return n
}

// run holds the node's lock throughout, so that nobody restores it under the command.
func (n *nodeRoll) run(ctx, beforeCommand context.Context) error {
	defer n.session.close(ctx)
	defer func() { n.result.Timeline = append(n.result.Timeline, n.timeline.close()...) }()
	if err := n.begin(ctx, beforeCommand); err != nil {
		return err
	}
	for _, stage := range []struct {
		name, next undo.Stage
		run        func(context.Context) error
	}{
		{
			undo.StageMaintain,
			undo.StageReturn,
			func(ctx context.Context) error { return n.maintain(ctx, beforeCommand) },
		},
		{undo.StageReturn, undo.StageSettle, n.awaitReturn},
		{undo.StageSettle, undo.StageFinished, n.settle},
	} {
		if n.place.Stage != stage.name {
			continue
		}
		if err := stage.run(ctx); err != nil {
			return err
		}
		n.place.Stage = stage.next
		if stage.next == undo.StageFinished {
			n.place = &undo.Roll{
				Header: n.place.Header,
				ID:     n.place.ID,
				Stage:  stage.next,
				Time:   n.place.Time,
				Total:  n.place.Total,
				Down:   n.place.Down,
			}
		}
		if err := n.save(ctx); err != nil {
			return err
		}
	}
	if !n.commandBegan.IsZero() {
		n.rebootTime = time.Since(n.commandBegan)
	}
	return nil
}

// begin runs the precheck, locks the node, and finds its place in the roll.
func (n *nodeRoll) begin(ctx, beforeCommand context.Context) error {
	rules := n.roll.schedule.Rules
	snapshot := n.client.Snapshot()
	if node := snapshot.Node(n.name); node != nil && rules.Stage(node) == undo.StageMaintain {
		// A check of the cluster's health might never pass while the node is out.
		ctx = beforeCommand
		if !undo.InMaintenance(snapshot, node) {
			if err := n.precheck(ctx); err != nil {
				return err
			}
		}
	}
	n.inRoll(func(*schedule.Roll) { n.roll.underway = true })
	n.log.Say(report.EventStep, n.ref(), "node %d of %d", n.number, len(n.roll.names))
	n.session.began = time.Now()
	note := fmt.Sprintf("node %d of %d of a roll", n.number, len(n.roll.names))
	if err := n.session.acquire(ctx, kube.LockRequest{Purpose: cluster.LockDrain, Note: note}, n.name); err != nil {
		return err
	}
	snapshot = n.client.Snapshot()
	node := snapshot.Node(n.name)
	if node == nil {
		return errDeleted
	}
	// The choice was made before the lock was ours.
	if rules.Stage(node) == undo.StageMaintain && n.roll.schedule.DrainedByOther(node) != nil {
		return errNotNow
	}
	n.place = undo.PlaceIn(node, rules.ID)
	// A node that has been put back in service begins afresh.
	if earlier := n.place; earlier == nil ||
		rules.Stage(node) == undo.StageMaintain &&
			(earlier.Stage != undo.StageMaintain || node.Annotations[undo.Annotation] == "") {
		n.place = n.newPlace(snapshot)
		n.place.Down = cmp.Or(earlier, n.place).Down
	}
	n.place.Total = len(n.roll.names)
	if n.place.Stage != undo.StageMaintain {
		n.touched = true
		n.timeline.enter(report.StageMaintain)
	}
	return nil
}

func (n *nodeRoll) precheck(ctx context.Context) error {
	if n.roll.choice.Precheck == nil {
		return nil
	}
	err := n.awaitCheck(ctx, "precheck", report.ReasonPrecheck, n.roll.choice.Precheck)
	n.waited = 0
	switch {
	case err != nil && ctx.Err() == nil:
		return fmt.Errorf("%w within %s", errPrecheck, n.roll.choice.SettleTimeout)
	case err != nil:
		return err
	}
	snapshot := n.client.Snapshot()
	confirmed := false
	n.inRoll(func(schedule *schedule.Roll) { confirmed = schedule.Confirm(snapshot, n.name) })
	if !confirmed {
		return errNotNow
	}
	return nil
}

func (n *nodeRoll) maintain(ctx, beforeCommand context.Context) error {
	wasInService := undo.OfNode(n.client.Snapshot(), n.name) == nil
	err := n.drain(beforeCommand)
	n.inRoll(func(schedule *schedule.Roll) {
		// Under the roll's mutex, so that no command begins once the roll has stopped.
		err = cmp.Or(err, context.Cause(beforeCommand))
		if err == nil {
			schedule.MarkDrained(n.name)
		}
	})
	if errors.Is(err, errCalledOff) && n.touched && ctx.Err() == nil {
		return n.abandon(ctx, wasInService)
	} else if err != nil {
		return err
	}
	return n.runCommand(ctx)
}

func (n *nodeRoll) drain(ctx context.Context) error {
	if err := n.save(ctx); err != nil {
		return err
	}
	d := n.newDrain([]string{n.name})
	d.roll = n
	d.migrator = n.roll.migrator
	d.nodes[0].pending = true
	drained, err := Conclude(n.session.drain(ctx, d))
	n.touched = d.nodes[0].begun
	if len(drained.Nodes) > 0 {
		drained.Nodes[0].Estimate = n.result.Estimate // That has the reboot too.
		n.result = drained.Nodes[0]
		n.warnings = drained.Warnings
	}
	if errors.Is(err, ErrBlocked) {
		n.result.Timeline = nil // It is only a forecast.
		return errNowBlocked
	}
	for _, vm := range n.result.VMs {
		if record := undo.OfNode(n.client.Snapshot(), n.name).Resident(vm.Namespace, vm.Name); record != nil &&
			record.Down && vm.Done {
			n.place.Down = appendNew(n.place.Down, vm.Ref().String())
		}
	}
	if err == nil {
		n.place.Down = appendNew(n.place.Down, undo.OfNode(n.client.Snapshot(), n.name).DownVMs()...)
	}
	n.inRoll(func(schedule *schedule.Roll) { schedule.NoteDown(n.place.Down...) })
	return err
}

// abandon is for a node that was being drained when the roll stopped. Its command might do what it did to the
// node that failed.
func (n *nodeRoll) abandon(ctx context.Context, wasInService bool) error {
	wait := reconcile.WaitFor(n.ref(), reconcile.Failed, report.ReasonCalledOff,
		"the roll stopped before its command had begun")
	n.result.Remaining = nil
	if wasInService {
		n.log.Say(report.EventStep, n.ref(), "the roll is stopping; putting it back in service")
		if err := errors.Join(n.save(ctx), n.restore(ctx)); err != nil {
			return err
		}
	}
	n.result.Remaining = append(n.result.Remaining, wait.Finding)
	return errCalledOff
}

func (n *nodeRoll) runCommand(ctx context.Context) error {
	node := n.client.Snapshot().Node(n.name)
	if node == nil {
		return errDeleted
	}
	n.place.Boot = bootOf(node)
	n.commandBegan = time.Now()
	n.log.Say(report.EventStep, n.ref(), "drained; running the command")
	n.log.Progress(report.Progress{Stage: "Running the command"}, nil)
	n.timeline.enter(report.StageMaintain)
	held, release := n.locks.WhileHeld(ctx, n.name)
	defer release()
	err := context.Cause(held)
	if err == nil {
		err = n.roll.choice.Maintain(held, n.name)
	}
	if lost := context.Cause(held); errors.Is(lost, kube.ErrLockLost) {
		return lost
	}
	if err == nil {
		return nil
	}
	err = fmt.Errorf("the command failed: %w", err)
	failure := reconcile.WaitFor(n.ref(), reconcile.Failed, report.ReasonCommandFailed, "%v", err)
	if n.options.RestoreOnFailure && ctx.Err() == nil {
		n.failEarly(ctx, err)
		err = errors.Join(err, n.restore(ctx))
	} else {
		failure = failure.WithRemedy(remedy.Say("it stays drained; to call its maintenance off").Restore(n.name))
	}
	n.result.Remaining = append(n.result.Remaining, failure.Finding)
	return err
}

func (n *nodeRoll) restore(ctx context.Context) error {
	n.session.began = time.Now()
	restored, err := Conclude(n.session.restore(ctx, []string{n.name}, plan.RestoreOptions{}))
	for _, after := range restored.Nodes {
		addRestore(n.client.Snapshot(), &n.result, after)
		n.result.Remaining = after.Remaining
		for _, warning := range after.Warnings {
			n.log.Say(report.EventWarning, n.ref(), "%s", warning)
		}
	}
	return err
}

// failEarly comes before the restore after a failure. That may take minutes, in which no other command must begin.
func (n *nodeRoll) failEarly(ctx context.Context, err error) {
	n.inRoll(func(*schedule.Roll) { n.roll.fail(ctx, n, err) })
}

// fatal reports whether a failure ends the roll, however many are allowed.
func (n *nodeRoll) fatal(err error) bool {
	secondCopy := slices.ContainsFunc(n.result.Remaining, func(f report.Finding) bool {
		return f.Reason == report.ReasonSecondLauncher
	})
	return secondCopy || errors.Is(err, errPrecheck) || errors.Is(err, kube.ErrLockLost) ||
		errors.Is(err, kube.ErrUnauthorized)
}

// inRoll runs something that reads or changes what the turns share.
func (n *nodeRoll) inRoll(work func(*schedule.Roll)) {
	n.roll.mu.Lock()
	defer n.roll.mu.Unlock()
	n.roll.schedule.Advance(n.elapsed())
	work(n.roll.schedule)
}

func (n *nodeRoll) hints() (hints plan.RollHints) {
	n.inRoll(func(schedule *schedule.Roll) { hints = schedule.Hints(n.name) })
	return hints
}

func (n *nodeRoll) update(planned *plan.Node) {
	n.inRoll(func(schedule *schedule.Roll) {
		schedule.Update(planned)
		for _, v := range planned.Budgets {
			n.budgets.Insert(v.Ref().String())
		}
	})
}

func (n *nodeRoll) returning() (names []string) {
	n.inRoll(func(schedule *schedule.Roll) { names = schedule.Returning(n.name) })
	return names
}
