package shutdown

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// markingTime is how long one step may spend on cordons if the power goes at a known time. A slow webhook then keeps
// no VM of the nodes that are marked from being asked in time.
const markingTime = time.Second

// markNodes marks the nodes, and begins their waits anew. It reports whether some have been left for the next step.
func (d *shutdown) markNodes(ctx context.Context, s *cluster.Snapshot) (unfinished bool) {
	began := time.Now()
	for _, n := range d.nodes {
		outOfTime := !d.options.Until.IsZero() && time.Since(began) > markingTime
		if outOfTime && !n.begun && !n.isBlocked() {
			n.Waits = []reconcile.Wait{n.waitForMark()}
			unfinished = true
			continue
		}
		// One by one: a webhook that guards the last schedulable node has to see each cordon before the next.
		n.Waits = n.mark(ctx, s)
	}
	return unfinished
}

// waitForMark returns the wait of a node that the next step carries on with.
func (n *nodeShutdown) waitForMark() reconcile.Wait {
	return reconcile.WaitFor(n.Ref(), reconcile.Waiting, report.ReasonSettling, "marking it for the shutdown").Quiet()
}

// mark cordons the node and lists its VMs in its undo record, in one write. It returns no wait once the record is in
// place, with or without the cordon. A node that is blocked is left as it is.
func (n *nodeShutdown) mark(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	n.justMarked = false
	if n.isBlocked() {
		return reconcile.Failures(n.plan.Blockers)
	}
	node := s.Node(n.Name)
	edit := func(node *corev1.Node) { n.applyMarks(s, node) }
	if !changes(node, edit) {
		n.begun = true
		return nil
	}
	if !n.MayWork(ctx) {
		return []reconcile.Wait{run.NotBegun(n.Ref())}
	}
	failure, ok := n.Backoff.Try(n.Ref(), "marking it for the shutdown", func() error {
		return n.writeMarks(ctx, node, edit)
	})
	if !ok {
		return []reconcile.Wait{failure}
	}
	n.begun = true
	n.justMarked = true
	return nil
}

// writeMarks makes an edit that may add the cordon. If that is refused, it makes the edit again without it.
func (n *nodeShutdown) writeMarks(ctx context.Context, node *corev1.Node, edit func(*corev1.Node)) error {
	addsCordon := !node.Spec.Unschedulable && !n.cordonRefused
	err := n.Client.EditNode(ctx, node, edit)
	if addsCordon && err == nil {
		n.Log.Did(n.Ref(), "cordoned")
	}
	if !addsCordon || !kube.Refused(err) {
		return err
	}
	n.cordonRefused = true
	warning := "it stays schedulable, since its cordon was refused: " + err.Error()
	if err := n.Client.EditNode(ctx, node, edit); err != nil {
		n.cordonRefused = false // The refusal may have been of any edit, and may pass.
		return err
	}
	n.Log.Say(report.EventWarning, n.Ref(), "%s", warning)
	n.warn(warning)
	return nil
}

// applyMarks edits a copy of the node, and its undo record, to how they have to be before a VM is stopped.
func (n *nodeShutdown) applyMarks(s *cluster.Snapshot, node *corev1.Node) {
	record := n.RecordOn(node)
	cut := record.BeginPowerCut(node)
	if !n.cordonRefused {
		record.SetCordon(node)
	}
	cut.Volumes = sets.List(n.plan.GuestVolumes(s).Insert(cut.Volumes...))
	cut.Done = cut.Done && n.plan.Empty()
	for _, vm := range cluster.Filter(n.plan.VMs, (*plan.VM).ShutsDown) {
		record.AddResident(undo.Resident{Namespace: vm.Namespace, Name: vm.Name, Stop: !vm.StopsByPodDeletion()})
		record.Resident(vm.Namespace, vm.Name).Down = true
		if lifecycle.NeedsStart(vm.Owner) {
			cut.Guests = cluster.AppendNew(cut.Guests, vm.UID)
			cut.BootID = node.Status.NodeInfo.BootID
		}
		if cut.WasOut {
			cut.VMs = cluster.AppendNew(cut.VMs, vm.Ref().String())
		}
	}
	record.Write(node)
}

// markDone notes that the power may go, and keeps health checks from fencing the node when it does.
func (n *nodeShutdown) markDone(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	if n.justMarked {
		// The snapshot is older than that write, so another would conflict.
		return []reconcile.Wait{n.waitForMark()}
	}
	if undo.OfNode(s, n.Name).ReadyForPowerCut() {
		return nil
	}
	return n.EditNode(ctx, s, "noting that its VMs are off", func(node *corev1.Node) {
		record := n.RecordOn(node)
		record.BeginPowerCut(node).Done = true
		record.SetLabel(node)
		record.Write(node)
	})
}

func changes(node *corev1.Node, edit func(*corev1.Node)) bool {
	edited := node.DeepCopy()
	edit(edited)
	return !equality.Semantic.DeepEqual(node, edited)
}

// unmarkedNodesThatAreOut names the nodes that a maintenance has out, and that no shutdown has come to.
func unmarkedNodesThatAreOut(s *cluster.Snapshot) []string {
	var names []string
	for _, node := range s.Nodes {
		if isOutAndUnmarked(node) {
			names = append(names, node.Name)
		}
	}
	return names
}

func isOutAndUnmarked(node *corev1.Node) bool {
	if node == nil || !undo.IsOut(node) {
		return false
	}
	record, _ := undo.ReadNode(node)
	return record.PowerCut == nil
}

// markNodesThatWereOut notes, on the nodes that the shutdown does not work on, that they were out before it. Otherwise
// a restore of all nodes would put one back in the middle of its repair. That takes no lock, since a run that has the
// node keeps what it finds in the record. No VM waits for it, and a refusal costs only a warning.
func (d *shutdown) markNodesThatWereOut(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	var waits []reconcile.Wait
	for _, name := range d.outBefore {
		node := s.Node(name)
		if !isOutAndUnmarked(node) || d.worksOn(name) || ctx.Err() != nil {
			continue
		}
		ref := reconcile.NodeRef(name)
		failure, ok := d.Backoff.Try(ref, "noting that it was out already", func() error {
			return d.Client.EditNode(ctx, node, markWasOut)
		})
		switch {
		case ok:
		case failure.State == reconcile.Failed:
			d.warnings = cluster.AppendNew(d.warnings, "restore --all will put "+name+" back too: "+failure.Message)
		default:
			waits = append(waits, failure)
		}
	}
	return waits
}

// worksOn reports whether a node is one of the shutdown's, and is not blocked.
func (d *shutdown) worksOn(name string) bool {
	return slices.ContainsFunc(d.nodes, func(n *nodeShutdown) bool { return n.Name == name && !n.isBlocked() })
}

func markWasOut(node *corev1.Node) {
	if record, _ := undo.ReadNode(node); record != nil {
		record.BeginPowerCut(node)
		record.Write(node)
	}
}
