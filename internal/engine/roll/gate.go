package roll

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// awaitGate repeats the user's gate, if there is one, until it passes. If it never does, the node is cordoned.
func (n *nodeRoll) awaitGate(ctx context.Context) error {
	if n.roll.options.Gate == nil {
		return nil
	}
	whileLocked, release := n.Locks.WhileHeld(ctx, n.Name)
	defer release()
	err := n.awaitCheck(whileLocked, "gate", report.ReasonSettling, n.runGate)
	if errors.Is(err, errNotSettled) {
		return n.cordonAfterGate(ctx, err)
	}
	return err
}

// tryGateOnce is for a node whose budgets have not recovered in time. That alone is no reason to cordon it, since
// their pods may need it. But the node may be the cause, so it is cordoned if the gate fails too. It returns cause.
func (n *nodeRoll) tryGateOnce(ctx context.Context, cause error) error {
	const limit = time.Minute
	if n.roll.options.Gate == nil {
		return cause
	}
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	failure := n.runGate(limited, n.Name)
	if failure == nil || ctx.Err() != nil {
		return cause
	}
	wait := settling(n.Ref(), "the gate has not passed: "+failure.Error())
	n.result.Remaining = append(n.result.Remaining, wait.Finding)
	return n.cordonAfterGate(ctx, cause)
}

// runGate runs the user's gate once, and notes whether it has failed.
func (n *nodeRoll) runGate(ctx context.Context, node string) error {
	err := n.roll.options.Gate(ctx, node)
	n.roll.locked(func() { n.gateIsFailing = err != nil })
	return err
}

// isFailingGate reports whether the last run of a node's gate has failed. Hold the mutex.
func (r *roll) isFailingGate(node string) bool {
	return slices.ContainsFunc(r.nodes, func(n *nodeRoll) bool { return n.Name == node && n.gateIsFailing })
}

// cordonAfterGate keeps VMs off a node that has failed its gate, and says so in its report. It returns the
// node's failure, which wraps cause.
func (n *nodeRoll) cordonAfterGate(ctx context.Context, cause error) error {
	ctx, cancel := run.CleanupContext(ctx)
	defer cancel()
	cordon := func(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
		node := s.Node(n.Name)
		if _, unreadable := undo.ReadNode(node); unreadable != nil {
			return []reconcile.Wait{reconcile.WaitBecause(n.Ref(), reconcile.Failed, unreadable.Why("node", node))}
		}
		return n.EditNode(ctx, s, "cordoning it", func(node *corev1.Node) { n.markFailedGate(s, node) })
	}
	if err := n.repeatWhileLocked(ctx, reconcile.NoLimit, "Cordoning", cordon); err != nil {
		return fmt.Errorf("%w, and it could not be cordoned: %w", cause, err)
	}
	n.Log.Did(n.Ref(), "cordoned, since it has failed its gate")
	putBack := remedy.Advise("once it is mended, put it back in service").Restore(n.Name)
	cordoned := report.Why{
		Reason:   report.ReasonGateFailed,
		Message:  "it is cordoned again, so that it gets no VMs",
		Remedies: remedy.List(putBack),
	}
	n.result.Remaining = append(n.result.Remaining, report.Finding{Object: n.Ref(), Why: cordoned})
	n.result.Remaining = append(n.result.Remaining, vmsOnFailedNode(n.Snapshot(), n.Name)...)
	return fmt.Errorf("cordoned for failing its gate: %w", cause)
}

// markFailedGate cordons a copy of the node, with an undo record. It leaves a record that cannot be read as it is.
func (n *nodeRoll) markFailedGate(s *cluster.Snapshot, node *corev1.Node) {
	record, unreadable := undo.ReadNode(node)
	if unreadable != nil {
		return
	}
	if record == nil {
		record = &undo.Node{Header: undo.For(n.Name), User: n.User, Time: metav1.NewTime(s.Now), FailedGate: true}
		record.SetReason("it failed the gate of a roll", n.User)
	}
	record.SetCordon(node)
	record.Write(node)
}

// vmsOnFailedNode names the VMs that came to a node between its restore and the failure of its gate. They are left
// there: a migration could fail for the same cause as the gate, and nobody has allowed another shutdown.
func vmsOnFailedNode(s *cluster.Snapshot, node string) []report.Finding {
	drain := remedy.Advise("to move the VMs off").WithCommand(remedy.ProgramVMDrain, node)
	why := report.Why{
		Reason:   report.ReasonGateFailed,
		Message:  "it came to the node before the gate had failed, and is still there",
		Remedies: remedy.List(drain),
	}
	var findings []report.Finding
	for _, vmi := range s.VMIsOn(node) {
		if !vmi.IsFinal() {
			findings = append(findings, report.Finding{Object: reconcile.Ref(report.KindVM, vmi), Why: why})
		}
	}
	return findings
}

// liftGateCordon is for a node that an earlier run has cordoned for failing its gate. It restores the node, but only
// once the gate passes.
func (n *nodeRoll) liftGateCordon(ctx context.Context) error {
	if !undo.OfNode(n.Snapshot(), n.Name).IsGateCordon() {
		return nil
	}
	if err := n.awaitGate(ctx); err != nil {
		return err
	}
	return n.restore(ctx)
}
