package recovery

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// taintNode gives the node the out-of-service taint, upon which Kubernetes gives up its pods and volumes. Before
// that it pins the VMs that have a hostDisk. It fails if the node has shown life since it was judged to be dead.
func (r *recovery) taintNode(ctx context.Context, s *cluster.Snapshot) error {
	node := s.Node(r.Name)
	if node != nil && r.cameBack(node) {
		return errors.New("the node has come back to life, and was not fenced")
	}
	r.Waits = r.pinHostDisks(ctx, s)
	if len(r.Waits) > 0 {
		return nil
	}
	// Kubernetes gives up the pods of a deleted node by itself.
	if node != nil {
		// The patch fails if the node has changed since the snapshot, so it cannot have come back.
		r.Waits = r.EditNode(ctx, s, "tainting it", func(node *corev1.Node) {
			record := r.recordWithVMs(node)
			record.SetFence(node)
			record.Write(node)
			undo.WriteNote(node, slices.Concat(r.plan.VMsToNote(), undo.Noted(s, r.Name)))
		})
		if len(r.Waits) > 0 {
			return nil
		}
		r.Log.Did(r.Ref(), "tainted %s", undo.OutOfService().ToString())
		r.RecordEvent(ctx, s, "Fenced", "declared powered off by %s; its VMs are started elsewhere", r.User)
	}
	r.tainted = true
	r.Waits = []reconcile.Wait{run.NotBegun(r.Ref())} // So that the loop makes another step.
	return nil
}

// cameBack reports whether the node is Ready, or its virt-handler has reported since it was judged to be dead.
func (r *recovery) cameBack(node *corev1.Node) bool {
	return cluster.NodeReady(node) || !cluster.Heartbeat(node).Equal(r.lastSigns.Heartbeat.Value)
}

// recordWithVMs returns the node's undo record, or a new one, with all of the plan's VMs on it.
func (r *recovery) recordWithVMs(node *corev1.Node) *undo.Node {
	record := r.RecordOn(node)
	record.Reason = "it died, and was fenced"
	for _, vm := range r.plan.VMs {
		record.AddResident(undo.Resident{Namespace: vm.Namespace, Name: vm.Name})
	}
	return record
}

// pinHostDisks ties each VM that has a hostDisk to the node, since KubeVirt would otherwise start it elsewhere on
// an empty disk. It returns no wait once every such VM has its pin.
func (r *recovery) pinHostDisks(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	var waits []reconcile.Wait
	for _, planned := range r.plan.VMs {
		vm := s.VMs.Get(planned.Namespace, planned.Name)
		mayStart := vm != nil && !planned.Underway && !planned.NeverStartable()
		if !mayStart || !lifecycle.NeedsPin(s, vm, r.Name) {
			continue
		}
		if !r.MayWork(ctx) {
			waits = append(waits, run.NotBegun(planned.Ref()))
			continue
		}
		// The node's record has to list the VM first, or the pin's own record would not count.
		if s.Node(r.Name) != nil && undo.OfNode(s, r.Name).Resident(vm.Namespace, vm.Name) == nil {
			listVMs := func(node *corev1.Node) { r.recordWithVMs(node).Write(node) }
			failure := r.EditNode(ctx, s, "noting what ran on it", listVMs)
			return append(failure, run.NotBegun(planned.Ref()))
		}
		wait := r.Power.Pin(ctx, vm, planned.UID)
		waits = append(waits, wait)
	}
	return waits
}
