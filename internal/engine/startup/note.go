package startup

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// A node's note lists the VMs that an updater, or the node's death, is about to take down. Once one is down it gets
// an undo record of its own, by which any run can start it, and leaves the note.

// RecordLostVMs gives an undo record to each noted VM that has gone down against its owner's wish. It returns the
// entries that have to stay on the note, and a wait for each VM that is going down or getting its record.
func (n *Starter) RecordLostVMs(
	ctx context.Context, s *cluster.Snapshot, noted []undo.NotedVM,
) (kept []undo.NotedVM, waits []reconcile.Wait) {
	for _, entry := range noted {
		switch lifecycle.StateOfNoted(s, n.Name, entry) {
		case lifecycle.NotedSettled:
			// One that can never be started again stays for as long as a recovery may have to name it.
			lostForGood := entry.VM == ""
			if !lostForGood || !undo.OfNode(s, n.Name).Fenced(s.Node(n.Name)) {
				continue
			}
		case lifecycle.NotedEnding:
			wait := reconcile.WaitFor(NotedRef(entry), reconcile.Waiting, report.ReasonShuttingDown,
				"it is going down, and is then brought back")
			waits = append(waits, wait.Quiet())
		case lifecycle.NotedLost:
			wait := n.recordLostVM(ctx, s, entry)
			waits = append(waits, wait)
		}
		kept = append(kept, entry)
	}
	return kept, waits
}

// recordLostVM writes a VM's undo record. It waits until the node's own records list the VM, since a record that
// no node vouches for is ignored.
func (n *Starter) recordLostVM(ctx context.Context, s *cluster.Snapshot, entry undo.NotedVM) reconcile.Wait {
	vm := s.VMs.Get(entry.Namespace, entry.Name)
	if !n.MayWork(ctx) || !undo.VoucherOf(s, n.Name).MustUndo(vm) {
		return run.NotBegun(NotedRef(entry))
	}
	return n.Power.RecordForStart(ctx, vm, entry.VMI)
}

// UpdateNote gives an undo record to each lost VM on the node's note, and takes the settled ones off it.
func (n *Starter) UpdateNote(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	noted := undo.Noted(s, n.Name)
	kept, waits := n.RecordLostVMs(ctx, s, noted)
	if len(kept) == len(noted) {
		return waits
	}
	failure := n.EditNode(ctx, s, "updating its note", func(node *corev1.Node) { undo.WriteNote(node, kept) })
	return append(waits, failure...)
}

// NeedsRecord reports whether a noted VM is down or going down, and has yet to get its undo record.
func NeedsRecord(s *cluster.Snapshot, node string, vm undo.NotedVM) bool {
	state := lifecycle.StateOfNoted(s, node, vm)
	return state == lifecycle.NotedEnding || state == lifecycle.NotedLost
}

// NotedRef names a noted VM.
func NotedRef(vm undo.NotedVM) report.Object {
	return report.Object{Kind: report.KindVM, Namespace: vm.Namespace, Name: vm.Name}
}
