package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// checkInterval is the pause between two runs of a precheck or a gate.
const checkInterval = 2 * time.Second

var errNotSettled = errors.New("not settled")

type nodeStep func(context.Context, *cluster.Snapshot) []reconcile.Wait

// withinSettleTimeout runs some waiting within what is left of that timeout.
func (n *nodeRoll) withinSettleTimeout(ctx context.Context, wait func(context.Context) error) error {
	began := time.Now()
	ctx, cancel := n.limit(ctx, n.roll.choice.SettleTimeout-n.waited)
	defer cancel()
	err := wait(ctx)
	n.waited += time.Since(began)
	return err
}

func (n *nodeRoll) limit(ctx context.Context, left time.Duration) (context.Context, context.CancelFunc) {
	if n.roll.choice.SettleTimeout < 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, left, fmt.Errorf("%w after %s", errNotSettled, n.roll.choice.SettleTimeout))
}

// wait has no stall timeout, since a reboot shows no progress.
func (n *nodeRoll) wait(ctx context.Context, stage string, step nodeStep) error {
	return n.withinSettleTimeout(ctx, func(ctx context.Context) error {
		return n.repeat(ctx, reconcile.NoLimit, stage, step)
	})
}

// awaitCheck repeats one of the user's checks until it passes. That may take long, so it is no step of the loop.
func (n *nodeRoll) awaitCheck(
	ctx context.Context, name string, reason report.Reason, check func(context.Context, string) error,
) error {
	progress := report.Progress{Stage: "Waiting for the " + name}
	n.log.Progress(progress, nil)
	var waits []reconcile.Wait
	err := n.withinSettleTimeout(ctx, func(ctx context.Context) error {
		for {
			failure := check(ctx, n.name)
			if failure == nil {
				return nil
			}
			if ctx.Err() == nil || waits == nil { // A run that we cut short says less than the one before it.
				waits = []reconcile.Wait{
					reconcile.WaitFor(n.ref(), reconcile.Waiting, reason, "the %s has not passed: %v", name, failure),
				}
				n.log.Progress(progress, waits)
			}
			select {
			case <-ctx.Done():
				return context.Cause(ctx)
			case <-time.After(checkInterval):
			}
		}
	})
	if err != nil {
		n.result.Remaining = append(n.result.Remaining, reconcile.Findings(waits)...)
	}
	return err
}

func (n *nodeRoll) repeat(ctx context.Context, stallTimeout time.Duration, stage string, step nodeStep) error {
	n.Task = reconcile.Task{Rank: n.rank} // The timeout is for the drain and the restore.
	err := n.loop(ctx, stallTimeout, func(ctx context.Context, s *cluster.Snapshot) error {
		n.Waits = nil
		if err := n.locks.Check(n.name); err != nil {
			return n.awaitLock(err)
		}
		if s.Node(n.name) == nil {
			return errDeleted
		}
		n.Waits = step(ctx, s)
		n.progress = report.Progress{Stage: stage}
		return nil
	}, n.nodeTask)
	n.result.Remaining = append(n.result.Remaining, reconcile.Findings(n.Waits)...)
	return err
}

// save notes on the node how far it has come. It does so even after a signal,
// and waits for an API server that the command has taken down.
func (n *nodeRoll) save(ctx context.Context) error {
	if n.place.ID == "" {
		return nil
	}
	step := func(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
		return n.editNode(ctx, s, "noting its place in the roll", n.place.Write)
	}
	limited, cancel := n.limit(ctx, n.roll.choice.SettleTimeout)
	defer cancel()
	remaining := n.result.Remaining
	if err := n.repeat(limited, reconcile.NoLimit, "Noting progress", step); err == nil || ctx.Err() == nil {
		return err
	}
	const patience = 5 * time.Second
	n.result.Remaining = remaining
	return errors.Join(context.Cause(ctx), n.repeat(context.WithoutCancel(ctx), patience, "Stopping", step))
}
