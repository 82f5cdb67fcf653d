package migration

import (
	"context"
	"math"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Request is a move that is fixed in advance, with no plan behind it.
type Request struct {
	// Node is the one whose maintenance asks for it, and to which the VM goes, if there is one.
	Node string
	// From is the launcher that the VM is to leave.
	From  *corev1.Pod
	Steer map[string]string
}

// VM names the VM that is to move.
func (r Request) VM() report.Object {
	return report.Object{Kind: report.KindVM, Namespace: r.From.Namespace, Name: metav1.GetControllerOfNoCopy(r.From).Name}
}

// Serve is Step for requests. It has no hold for those that are over, nor for a guest that has ended.
func (m *Migrator) Serve(ctx context.Context, s *cluster.Snapshot, requests []Request) Result {
	var moves []Move
	left, halt := map[string][]reconcile.Hold{}, false
	for _, r := range requests {
		vmi, from := s.VMIOf(r.From), s.Pods.Get(r.From.Namespace, r.From.Name)
		h := m.history(cluster.ControllerUID(r.From))
		switch {
		case vmi == nil || vmi.IsFinal():
		case vmi.Status.NodeName == r.From.Spec.NodeName:
			moves = append(moves, Move{
				Node: r.Node, VMI: vmi, Launcher: r.From, Target: r.Node, Steer: r.Steer, QuotaSlots: math.MaxInt, requested: true,
			})
		case cluster.Finalizing(vmi):
			hold := reconcile.On(r.VM(), reconcile.Waiting, report.ReasonLeaving, "%s", launcher.NotFinalized(vmi))
			left[r.Node] = append(left[r.Node], hold.Quiet())
		case from != nil && !cluster.Finished(from):
			why, alarm := launcher.NotEnded(s, vmi, from, m.options.StallTimeout)
			hold := reconcile.Explained(r.VM(), reconcile.Waiting, why).Quiet()
			if alarm {
				hold, halt = reconcile.Explained(r.VM(), reconcile.Failed, why), true
			}
			left[r.Node] = append(left[r.Node], hold)
		case !h.arrived:
			h.arrived = true
			m.log.For(r.Node).Say(report.EventDone, r.VM(), "migrated from %s to %s", r.From.Spec.NodeName, vmi.Status.NodeName)
		}
	}
	result := m.Step(ctx, s, moves, halt)
	for node, holds := range left {
		result.Holds[node] = append(result.Holds[node], holds...)
	}
	return result
}
