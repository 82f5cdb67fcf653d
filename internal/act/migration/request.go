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
	return report.Object{
		Kind:      report.KindVM,
		Namespace: r.From.Namespace,
		Name:      metav1.GetControllerOfNoCopy(r.From).Name,
	}
}

// Serve is Step for requests. It has no hold for those that are over, nor for a guest that has ended.
func (m *Migrator) Serve(ctx context.Context, s *cluster.Snapshot, requests []Request) Result {
	var moves []Move
	left := map[string][]reconcile.Wait{}
	halt := false
	for _, r := range requests {
		vmi := s.VMIOf(r.From)
		from := s.Pods.Get(r.From.Namespace, r.From.Name)
		h := m.history(cluster.ControllerUID(r.From))
		switch {
		case vmi == nil || vmi.IsFinal():
		case vmi.Status.NodeName == r.From.Spec.NodeName:
			moves = append(moves, Move{
				Node: r.Node, VMI: vmi, Launcher: r.From, Target: r.Node, Steer: r.Steer, QuotaSlots: math.MaxInt,
				requested: true,
			})
		case cluster.Finalizing(vmi):
			wait := reconcile.WaitFor(r.VM(), reconcile.Waiting, report.ReasonLeaving, "%s", launcher.NotFinalized(vmi))
			left[r.Node] = append(left[r.Node], wait.Quiet())
		default:
			if !h.arrived {
				h.arrived = true
				m.log.For(r.Node).Say(report.EventDone, r.VM(), "migrated from %s to %s",
					r.From.Spec.NodeName, vmi.Status.NodeName)
			}
			if from != nil && !cluster.Finished(from) {
				wait := m.awaitSource(s, vmi, from)
				left[r.Node] = append(left[r.Node], wait)
				halt = halt || wait.State == reconcile.Failed
			}
		}
	}
	result := m.Step(ctx, s, moves, halt)
	for node, waits := range left {
		result.Waits[node] = append(result.Waits[node], waits...)
	}
	return result
}

// awaitSource returns the hold for the pod that a guest has left. It is a failure if the guest may still run there too.
func (m *Migrator) awaitSource(s *cluster.Snapshot, vmi *cluster.VMI, source *corev1.Pod) reconcile.Wait {
	ref := reconcile.Ref(report.KindVM, vmi)
	why, alarm := launcher.NotEnded(s, vmi, source, m.options.StallTimeout)
	if alarm {
		return reconcile.WaitBecause(ref, reconcile.Failed, why)
	}
	return reconcile.WaitBecause(ref, reconcile.Waiting, why).Quiet()
}
