package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// nodeRoll is one node's part in a roll.
type nodeRoll struct {
	*nodeTask
	session *session
	// later are this node and those after it.
	later []string
	roll  RollOptions
	// total counts the roll's nodes, and down has the VMs that it has shut down.
	total int
	down  sets.Set[string]
	// result is this node's part of whole.
	result *report.Node
	whole  *report.Report

	place *undo.Roll
	// waited is how much of the settle timeout has been used.
	waited time.Duration
}

// run holds the node's lock throughout, so that nobody restores it under the command.
func (n *nodeRoll) run(ctx context.Context, e Engine, first *session, log reconcile.Log) (err error) {
	if n.session, err = e.open(ctx, *first.options); err != nil {
		return err
	}
	defer n.session.close(ctx)
	n.session.log, n.session.origin = log, first.origin
	n.nodeTask = n.session.newTask(n.later[0])
	note := fmt.Sprintf("node %d of %d of a roll", n.total-len(n.later)+1, n.total)
	if err := n.session.lock(ctx, kube.Claim{Purpose: cluster.LockDrain, Note: note}, n.name); err != nil {
		return err
	}
	defer func() {
		n.result.Timeline = append(n.result.Timeline, n.timeline.close()...)
		n.whole.Memory = plan.MemoryAfter(n.whole.Memory, n.client.Snapshot())
	}()
	snapshot := n.client.Snapshot()
	if snapshot.Node(n.name) == nil {
		return errDeleted
	}
	if n.place = undo.PlaceIn(snapshot.Node(n.name), n.roll.ID); n.place == nil {
		n.place = baseline(snapshot, n.name, n.roll.ID)
	}
	if n.place.Total = n.total; n.place.Stage != undo.StageMaintain {
		n.timeline.enter(report.StageMaintain)
	}
	for _, stage := range []struct {
		name, next undo.Stage
		run        func(context.Context) error
	}{
		{undo.StageMaintain, undo.StageReturn, n.maintain},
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
			n.place = &undo.Roll{Header: n.place.Header, ID: n.place.ID, Stage: stage.next, Time: n.place.Time, Total: n.total, Down: n.place.Down}
		}
		if err := n.save(ctx); err != nil {
			return err
		}
	}
	return nil
}

var errDeleted = errors.New("the node has been deleted")

func (n *nodeRoll) hints() plan.Hints {
	hints := plan.Hints{Prefer: plan.Outside(n.client.Snapshot(), n.later), Down: n.down}
	for _, later := range n.whole.Nodes[len(n.whole.Nodes)-len(n.later)+1:] {
		hints.LaterRestarts = append(hints.LaterRestarts, cluster.Filter(later.VMs, func(vm report.VM) bool { return vm.Action == report.VMRestart })...)
	}
	return hints
}

func (n *nodeRoll) maintain(ctx context.Context) error {
	if err := n.save(ctx); err != nil {
		return err
	}
	drained, err := n.session.drain(ctx, []string{n.name}, n.hints())
	if drained, err = Conclude(drained, err); len(drained.Nodes) > 0 {
		drained.Nodes[0].Estimate = n.result.Estimate // That has the reboot too.
		*n.result, n.whole.Warnings = drained.Nodes[0], appendNew(n.whole.Warnings, drained.Warnings...)
	}
	if errors.Is(err, ErrBlocked) {
		n.result.Timeline = nil // It is only a forecast.
		return errors.New("the cluster has changed, and its drain is now blocked")
	} else if err != nil {
		return err
	}
	node := n.client.Snapshot().Node(n.name)
	if node == nil {
		return errDeleted
	}
	n.place.Boot, n.place.Down = bootOf(node), appendNew(n.place.Down, undo.OfNode(n.client.Snapshot(), n.name).DownVMs()...)
	n.down.Insert(n.place.Down...)
	n.log.Say(report.EventStep, n.ref(), "drained; running %s", n.roll.Command)
	n.log.Progress(report.Progress{Stage: "Running " + n.roll.Command[0]}, nil)
	n.timeline.enter(report.StageMaintain)
	held, release := n.locks.WhileHeld(ctx, n.name)
	defer release()
	err = n.roll.Command.run(held, n.name, n.log)
	if lost := context.Cause(held); errors.Is(lost, kube.ErrLockLost) {
		return lost
	}
	if err != nil {
		failure := reconcile.On(n.ref(), reconcile.Failed, report.ReasonCommandFailed, "%v", err)
		if n.options.RestoreOnFailure && ctx.Err() == nil {
			err = errors.Join(err, n.restore(ctx))
		} else {
			failure = failure.Remedied(remedy.Say("it stays drained; to call its maintenance off").Restore(n.name))
		}
		n.result.Remaining = append(n.result.Remaining, failure.Finding)
		return err
	}
	return nil
}

func (n *nodeRoll) awaitReturn(ctx context.Context) error {
	reboot := &reboot{before: n.place.Boot}
	if err := n.wait(ctx, "Waiting for the node", func(ctx context.Context, s *cluster.Snapshot) []reconcile.Hold {
		return n.awaitNode(ctx, s, reboot)
	}); err != nil {
		return err
	}
	return n.restore(ctx)
}

func (n *nodeRoll) restore(ctx context.Context) error {
	n.session.began = time.Now()
	restored, err := Conclude(n.session.restore(ctx, []string{n.name}, plan.RestoreOptions{}))
	for _, after := range restored.Nodes {
		addRestore(n.client.Snapshot(), n.result, after)
		n.result.Remaining = after.Remaining
		for _, warning := range after.Warnings {
			n.log.Say(report.EventWarning, n.ref(), "%s", warning)
		}
	}
	return err
}

func (n *nodeRoll) settle(ctx context.Context) error {
	if err := n.wait(ctx, "Waiting for budgets", n.awaitBudgets); err != nil || len(n.roll.Gate) == 0 {
		return err
	}
	const interval = 2 * time.Second
	var retryAt time.Time
	var failure error
	return n.wait(ctx, "Waiting for the gate", func(ctx context.Context, _ *cluster.Snapshot) []reconcile.Hold {
		if time.Now().After(retryAt) {
			// A run that we cut short says less than the one before it.
			if err := n.roll.Gate.runGate(ctx, n.name); ctx.Err() == nil || failure == nil {
				failure = err
			}
			retryAt = time.Now().Add(interval)
		}
		if failure == nil {
			return nil
		}
		return []reconcile.Hold{reconcile.On(n.ref(), reconcile.Waiting, report.ReasonSettling, "the gate has not passed: %v", failure)}
	})
}

type nodeStep func(context.Context, *cluster.Snapshot) []reconcile.Hold

// wait repeats a step within what is left of the settle timeout.
func (n *nodeRoll) wait(ctx context.Context, stage string, step nodeStep) error {
	began := time.Now()
	err := n.waitFor(ctx, n.roll.SettleTimeout-n.waited, stage, step)
	n.waited += time.Since(began)
	return err
}

// waitFor has no stall timeout, since a reboot shows no progress.
func (n *nodeRoll) waitFor(ctx context.Context, limit time.Duration, stage string, step nodeStep) error {
	if n.roll.SettleTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit, fmt.Errorf("not settled after %s", n.roll.SettleTimeout))
		defer cancel()
	}
	return n.repeat(ctx, reconcile.NoLimit, stage, step)
}

func (n *nodeRoll) repeat(ctx context.Context, stallTimeout time.Duration, stage string, step nodeStep) error {
	n.Task = reconcile.Task{} // The timeout is for the drain and the restore.
	err := n.loop(ctx, stallTimeout, func(ctx context.Context, s *cluster.Snapshot) error {
		n.Holds = nil
		if err := n.locks.Check(n.name); err != nil {
			return n.awaitLock(err)
		}
		if s.Node(n.name) == nil {
			return errDeleted
		}
		n.Holds, n.progress = step(ctx, s), report.Progress{Stage: stage}
		return nil
	}, n.nodeTask)
	n.result.Remaining = append(n.result.Remaining, reconcile.Findings(n.Holds)...)
	return err
}

// save notes on the node how far it has come. It does so even after a signal,
// and waits for an API server that the command has taken down.
func (n *nodeRoll) save(ctx context.Context) error {
	if n.roll.ID == "" {
		return nil
	}
	step := func(ctx context.Context, s *cluster.Snapshot) []reconcile.Hold {
		return n.editNode(ctx, s, "noting its place in the roll", n.place.Write)
	}
	if ctx.Err() != nil {
		const patience = 5 * time.Second
		return errors.Join(context.Cause(ctx), n.repeat(context.WithoutCancel(ctx), patience, "Stopping", step))
	}
	return n.waitFor(ctx, n.roll.SettleTimeout, "Noting progress", step)
}
