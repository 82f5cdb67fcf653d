package roll

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// putBack is for a node whose drain has been called off, with errCalledOff or errSkipped as the cause. Its command is
// not run. It is restored if that is allowed. It returns the cause, or else a failure: that of the restore, or the
// harm that a guest came to in the drain.
func (n *nodeRoll) putBack(ctx context.Context, cause error, mayRestore bool) error {
	harmed := cluster.Filter(n.result.Remaining, isHarmToGuest)
	n.result.Remaining = nil
	var err error
	if mayRestore {
		n.Log.Say(report.EventStep, n.Ref(), "%v; putting it back in service", cause)
		saveErr := n.saveRecord(ctx)
		restoreErr := n.restore(ctx)
		err = errors.Join(saveErr, restoreErr)
	}
	n.result.Remaining = slices.Concat(harmed, n.result.Remaining)
	switch {
	case err != nil:
		return err
	case len(harmed) > 0:
		return fmt.Errorf("VM %s came to harm in its drain (%s)", harmed[0].Object, harmed[0].Reason)
	case errors.Is(cause, errCalledOff):
		why := report.Why{Reason: report.ReasonCalledOff, Message: "the roll stopped before its command had begun"}
		n.result.Remaining = append(n.result.Remaining, report.Finding{Object: n.Ref(), Why: why})
	}
	return cause
}

// isHarmToGuest reports whether a finding is of a guest that is lost, is paused by an error, or may be running twice.
func isHarmToGuest(f report.Finding) bool {
	harms := []report.Reason{report.ReasonGuestLost, report.ReasonIOError, report.ReasonSecondLauncher}
	return slices.Contains(harms, f.Reason)
}
