package roll

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// checkInterval is the pause between two runs of a precheck or a gate.
const checkInterval = 2 * time.Second

var errNotSettled = errors.New("not settled")

// nodeStep is one step of a node's maintenance. It returns what the node waits for.
type nodeStep func(context.Context, *cluster.Snapshot) []reconcile.Wait

// await repeats a step until it waits for nothing, within what is left of the settle timeout. There is no stall
// timeout, since a reboot shows no progress.
func (n *nodeRoll) await(ctx context.Context, stage string, step nodeStep) error {
	return n.withinSettleTimeout(ctx, func(ctx context.Context) error {
		return n.repeatWhileLocked(ctx, reconcile.NoLimit, stage, step)
	})
}

// repeatWhileLocked repeats a step until it waits for nothing, and skips it while the node's lock is in doubt. If it
// ends early, what it waited for goes into the node's report.
func (n *nodeRoll) repeatWhileLocked(
	ctx context.Context, stallTimeout time.Duration, stage string, step nodeStep,
) error {
	guarded := func(ctx context.Context, s *cluster.Snapshot) error {
		n.Waits = nil
		if err := n.Locks.Check(n.Name); err != nil {
			return n.AddWaitIfLockIsStale(err)
		}
		if s.Node(n.Name) == nil {
			return errDeleted
		}
		n.Waits = step(ctx, s)
		n.Progress = report.Progress{Stage: stage}
		return nil
	}
	n.Waits = nil
	err := n.Repeat(ctx, stallTimeout, guarded, n.NodeTask)
	n.result.Remaining = append(n.result.Remaining, reconcile.Findings(n.Waits)...)
	return err
}

// awaitCheck repeats the user's precheck or gate until it passes, within what is left of the settle timeout. One run
// may take long, so it is no step of the loop. If the check never passes, its last failure goes into the node's report.
func (n *nodeRoll) awaitCheck(
	ctx context.Context, name string, reason report.Reason, check func(context.Context, string) error,
) error {
	progress := report.Progress{Stage: "Waiting for the " + name}
	n.Log.Progress(progress, nil)
	var waits []reconcile.Wait
	err := n.withinSettleTimeout(ctx, func(ctx context.Context) error {
		return repeatCheck(ctx, n.Name, check, checkInterval, func(failure error) {
			// A run that we have cut short says less than the one before it.
			if ctx.Err() == nil || waits == nil {
				wait := reconcile.WaitFor(n.Ref(), reconcile.Waiting, reason, "the %s has not passed: %v",
					name, failure)
				waits = []reconcile.Wait{wait}
				n.Log.Progress(progress, waits)
			}
		})
	})
	if err != nil {
		n.result.Remaining = append(n.result.Remaining, reconcile.Findings(waits)...)
	}
	return err
}

// repeatCheck runs the user's precheck or gate for a node until it passes or the context ends, with an interval
// between two runs. It calls failed for each run that fails.
func repeatCheck(
	ctx context.Context, node string, check func(context.Context, string) error,
	interval time.Duration, failed func(error),
) error {
	for {
		failure := check(ctx, node)
		if failure == nil {
			return nil
		}
		failed(failure)
		if err := run.Sleep(ctx, interval); err != nil {
			return err
		}
	}
}

// withinSettleTimeout runs some waiting within what is left of the settle timeout, and counts its time against that.
func (n *nodeRoll) withinSettleTimeout(ctx context.Context, wait func(context.Context) error) error {
	began := time.Now()
	ctx, cancel := n.withSettleLimit(ctx, n.roll.options.SettleTimeout-n.settleTimeUsed)
	defer cancel()
	err := wait(ctx)
	n.settleTimeUsed += time.Since(began)
	return err
}

// withSettleLimit returns a context that ends with errNotSettled after some time, unless the settle timeout is
// negative.
func (n *nodeRoll) withSettleLimit(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	timeout := n.roll.options.SettleTimeout
	if timeout < 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("%w after %s", errNotSettled, timeout))
}
