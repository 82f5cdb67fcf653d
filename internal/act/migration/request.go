package migration

import (
	"context"
	"math"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Request is a move that is fixed in advance, and that no drain follows.
type Request struct {
	// Node is the one whose maintenance asks for it, if there is one.
	Node string
	// From is the launcher that the VM is to leave.
	From *corev1.Pod
	// Target is the node that it is sent to, or empty if the scheduler has a choice.
	Target       string
	NodeSelector map[string]string
	// QuotaSlots is how many more target pods the namespace's quota admits. Nil means any number.
	QuotaSlots *int
	// SingleAttempt leaves the VM where it is if any migration out of its launcher has been tried.
	SingleAttempt bool
}

// HasLeft reports whether the VM's guest runs on, and its VMI names another node.
func (r Request) HasLeft(s *cluster.Snapshot) bool {
	vmi := s.VMIOf(r.From)
	return vmi != nil && !vmi.IsFinal() && vmi.Status.NodeName != r.From.Spec.NodeName
}

// VM names the VM that is to move.
func (r Request) VM() report.Object {
	return report.Object{
		Kind:      report.KindVM,
		Namespace: r.From.Namespace,
		Name:      metav1.GetControllerOfNoCopy(r.From).Name,
	}
}

// StepRequests runs a Step for the requests whose VM has yet to move, and follows the others until their source pod has
// ended. The Result has no Wait for a request that is over, nor for a guest that has ended.
func (m *Migrator) StepRequests(ctx context.Context, s *cluster.Snapshot, requests []Request) Result {
	m.mu.Lock()
	defer m.mu.Unlock()
	var moves []Move
	afterMove := map[string][]reconcile.Wait{}
	halt := false
	for _, r := range requests {
		vmi := s.VMIOf(r.From)
		if vmi == nil || vmi.IsFinal() {
			continue
		}
		if vmi.Status.NodeName == r.From.Spec.NodeName {
			moves = append(moves, r.move(vmi))
			continue
		}
		wait, waiting := m.followArrival(s, r, vmi)
		if waiting {
			afterMove[r.Node] = append(afterMove[r.Node], wait)
			halt = halt || wait.State == reconcile.Failed
		}
	}
	result := m.step(ctx, s, moves, halt)
	for node, waits := range afterMove {
		result.Waits[node] = append(result.Waits[node], waits...)
	}
	return result
}

func (r Request) move(vmi *cluster.VMI) Move {
	return Move{
		Node:          r.Node,
		VMI:           vmi,
		Launcher:      r.From,
		Target:        r.Target,
		NodeSelector:  r.NodeSelector,
		QuotaSlots:    ptr.Deref(r.QuotaSlots, math.MaxInt),
		fromRequest:   true,
		singleAttempt: r.SingleAttempt,
	}
}

// followArrival is for a request whose VMI names another node. It logs the move, once, when the
// migration has completed. It reports true, with the reason, until the source pod has ended too.
func (m *Migrator) followArrival(s *cluster.Snapshot, r Request, vmi *cluster.VMI) (reconcile.Wait, bool) {
	if cluster.MigrationFinalizing(vmi) {
		wait := reconcile.WaitFor(r.VM(), reconcile.Waiting, report.ReasonLeaving, "%s",
			launcher.DescribeNotFinalized(vmi))
		return wait.Quiet(), true
	}
	h := m.history(cluster.ControllerUID(r.From))
	if !h.arrivalReported {
		h.arrivalReported = true
		m.log.For(r.Node).Say(report.EventDone, r.VM(),
			"migrated from %s to %s", r.From.Spec.NodeName, vmi.Status.NodeName)
	}
	source := s.Pods.Get(r.From.Namespace, r.From.Name)
	if source == nil || cluster.Finished(source) {
		return reconcile.Wait{}, false
	}
	return m.sourcePodWait(s, vmi, source), true
}

// sourcePodWait returns the Wait for the pod that a guest has left. It is Failed if the guest may still run there too.
func (m *Migrator) sourcePodWait(s *cluster.Snapshot, vmi *cluster.VMI, source *corev1.Pod) reconcile.Wait {
	ref := reconcile.Ref(report.KindVM, vmi)
	why, mayRunTwice := launcher.WhyNotEnded(s, vmi, source, m.options.StallTimeout)
	if mayRunTwice {
		return reconcile.WaitBecause(ref, reconcile.Failed, why)
	}
	return reconcile.WaitBecause(ref, reconcile.Waiting, why).Quiet()
}
