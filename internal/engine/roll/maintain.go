package roll

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/drain"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/restore"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// drainAndRunCommand is a node's first stage. If the roll stops before the command has begun, the node is put back.
func (n *nodeRoll) drainAndRunCommand(ctx, beforeCommand context.Context) error {
	mayPutBack := n.record.MayPutBack
	err := n.drain(beforeCommand)
	// This is decided under the roll's mutex, so that no command begins once the roll has stopped.
	n.roll.locked(func() {
		if err == nil {
			err = context.Cause(beforeCommand)
		}
		if err == nil {
			n.roll.schedule.MarkDrained(n.Name)
		}
	})
	calledOff := errors.Is(err, errCalledOff) || errors.Is(err, errSkipped)
	if calledOff && n.touched && ctx.Err() == nil {
		return n.putBack(ctx, context.Cause(beforeCommand), mayPutBack)
	}
	if err != nil {
		return err
	}
	return n.runCommand(ctx)
}

// drain empties the node, and takes the drain's report for the node's own.
func (n *nodeRoll) drain(ctx context.Context) error {
	if err := n.saveRecord(ctx); err != nil {
		return err
	}
	mover := n.roll.line.mover
	d := drain.New(n.Session, []string{n.Name}, drain.Options{Roll: drainLink{n}, MovedAhead: mover.HandOver(n.Name)})
	drained, err := d.Run(ctx)
	drained, err = run.Conclude(drained, err)
	n.touched = d.Begun()
	if !n.touched {
		mover.TakeBack(n.Name)
	}
	if len(drained.Nodes) > 0 {
		drained.Nodes[0].Estimate = n.result.Estimate // The roll's estimate has the reboot too.
		n.result = drained.Nodes[0]
		n.clusterWarnings = drained.Warnings
	}
	if errors.Is(err, run.ErrBlocked) {
		n.result.Timeline = nil // It is only a forecast.
		return errNowBlocked
	}
	n.countShutdowns(err == nil)
	n.addSkippedWork()
	if err != nil {
		return err
	}
	n.record.MayPutBack = false // A later run cannot tell whether the command has begun.
	return n.saveRecord(ctx)    // The command may take long, and a kill meanwhile would lose the drain's history.
}

// countShutdowns adds the VMs that the node's drain has restarted or stopped to its record and to the schedule, so
// that --max-shutdowns holds for the whole roll. After a complete drain, those of earlier runs count too.
func (n *nodeRoll) countShutdowns(complete bool) {
	nodeRecord := undo.OfNode(n.Snapshot(), n.Name)
	for _, vm := range n.result.VMs {
		resident := nodeRecord.Resident(vm.Namespace, vm.Name)
		if vm.Done && resident != nil && resident.Down {
			n.record.Down = cluster.AppendNew(n.record.Down, vm.Ref().String())
		}
	}
	if complete {
		n.record.Down = cluster.AppendNew(n.record.Down, nodeRecord.DownVMs()...)
	}
	n.roll.locked(func() { n.roll.schedule.CountShutdowns(n.record.Down...) })
}

// runCommand notes the node's present boot, and runs the user's command for as long as we hold the node's lock.
func (n *nodeRoll) runCommand(ctx context.Context) error {
	s := n.Snapshot()
	node := s.Node(n.Name)
	if node == nil {
		return errDeleted
	}
	n.record.Boot = bootOf(node)
	if plan.HasLiveHandler(s, node) {
		n.record.NoHandler = false // It was only restarting when the node was taken.
	}
	n.commandBeganAt = time.Now()
	n.Log.Say(report.EventStep, n.Ref(), "drained; running the command")
	n.Log.Progress(report.Progress{Stage: "Running the command"}, nil)
	n.Timeline.Enter(report.StageMaintain)
	whileLocked, release := n.Locks.WhileHeld(ctx, n.Name)
	defer release()
	err := context.Cause(whileLocked)
	if err == nil {
		err = n.roll.options.Maintain(whileLocked, n.Name)
	}
	if cause := context.Cause(whileLocked); errors.Is(cause, kube.ErrLockLost) {
		return cause
	}
	if err != nil {
		return n.commandFailed(ctx, fmt.Errorf("the command failed: %w", err))
	}
	return nil
}

// commandFailed puts a command's failure into the node's report. The node stays drained, unless
// --restore-on-failure is set. It returns the failure, joined with that of the restore if there is one.
func (n *nodeRoll) commandFailed(ctx context.Context, err error) error {
	why := report.Why{Reason: report.ReasonCommandFailed, Message: err.Error()}
	if n.Options.RestoreOnFailure && ctx.Err() == nil {
		n.failBeforeRestore(ctx, err)
		restoreErr := n.restore(ctx)
		err = errors.Join(err, restoreErr)
	} else {
		why.Remedies = remedy.List(remedy.Advise("it stays drained; to call its maintenance off").Restore(n.Name))
	}
	n.result.Remaining = append(n.result.Remaining, report.Finding{Object: n.Ref(), Why: why})
	return err
}

// failBeforeRestore tells the roll of a failure at once. The restore that follows may take minutes, in which no
// other node's command must begin.
func (n *nodeRoll) failBeforeRestore(ctx context.Context, err error) {
	n.roll.locked(func() { n.roll.noteFailure(ctx, n, err) })
}

// restore puts the node back in service, with the whole timeout to itself, and adds what it did to the node's report.
func (n *nodeRoll) restore(ctx context.Context) error {
	n.RestartTimeout()
	restored, err := restore.Run(ctx, n.Session, []string{n.Name}, restore.Options{})
	restored, err = run.Conclude(restored, err)
	for _, after := range restored.Nodes {
		restore.AddToDrainReport(n.Snapshot(), &n.result, after)
		n.result.Remaining = after.Remaining
		for _, warning := range after.Warnings {
			n.Log.Say(report.EventWarning, n.Ref(), "%s", warning)
		}
	}
	return err
}
