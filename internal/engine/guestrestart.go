package engine

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// resume adds a VM that an earlier run was bringing back. That run has told of its end, so this one only has
// to start it.
func (m *guestMonitor) resume(s *cluster.Snapshot, vm *cluster.VM, ended types.UID, from string) {
	vmi := &cluster.VMI{ObjectMeta: metav1.ObjectMeta{
		Namespace:       vm.Namespace,
		Name:            vm.Name,
		UID:             ended,
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(vm, virtv1.VirtualMachineGroupVersionKind)},
	}}
	g := m.follow(vmi, from)
	g.endedAt = s.Now
	g.end = lifecycle.GuestEnd{
		Verdict: lifecycle.VerdictRestart,
		Why:     report.Why{Reason: report.ReasonResumed, Message: "it went down before this run"},
	}
}

// anyDown reports whether a guest has yet to be brought back.
func (m *guestMonitor) anyDown() bool {
	return slices.ContainsFunc(m.guests.all(), func(g *guest) bool {
		return g.outcome == "" && (g.end.Verdict == lifecycle.VerdictRestart || g.end.Verdict == lifecycle.VerdictLost)
	})
}

// bringBack is for a guest that is to run again. A lost one keeps a hold for good, so that the run fails.
func (m *guestMonitor) bringBack(ctx context.Context, s *cluster.Snapshot, g *guest) (reconcile.Wait, bool) {
	lost := g.end.Verdict == lifecycle.VerdictLost
	if g.outcome == "" {
		wait, outcome := m.start(ctx, s, g)
		if outcome == "" {
			wait.Message = g.end.Message + "; " + wait.Message
			if lost {
				wait.Reason = report.ReasonGuestLost
			}
			return wait, true
		}
		g.outcome = outcome
		if !lost {
			m.warn(fmt.Sprintf("VM %s: %s; %s", g.ref(), g.end.Message, outcome))
		}
	}
	if !lost {
		return reconcile.Wait{}, false
	}
	return reconcile.WaitFor(g.ref(), reconcile.Failed, report.ReasonGuestLost, "%s; %s", g.end.Message, g.outcome).
			Quiet().
			WithRemedy(remedy.Say("tell its owner, and see what happened").
				Kubectl("get", "events", "-n", g.vmi.Namespace, "--field-selector", "involvedObject.name="+g.vmi.Name)),
		true
}

// start takes a VM one step towards running. It returns the hold for that or, once there is no more to do, the outcome.
func (m *guestMonitor) start(ctx context.Context, s *cluster.Snapshot, g *guest) (wait reconcile.Wait, outcome string) {
	vm := s.VMOf(g.vmi)
	if obstacle := lifecycle.ObstacleToStart(vm, g.vmi); obstacle != "" {
		return wait, obstacle
	}
	successor := s.VMIs.Get(vm.Namespace, vm.Name)
	replaced := successor != nil && successor.UID != g.vmi.UID
	record, unreadable := undo.ReadVM(vm)
	ours := record != nil && record.Node == m.power.Node()
	if !ours {
		record = undo.VouchedVM(s, vm)
	}
	// A restart of ours that the guest's end has overtaken would never be carried out.
	overtaken := ours && record.Intent == undo.Restart && record.VMI == g.vmi.UID
	mayRecord := unreadable == nil && (record == nil || overtaken)
	g.recorded = g.recorded || ours && record.Intent == undo.Start
	node := undo.OfNode(s, m.power.Node())

	switch {
	case !m.task.mayWork(ctx):
		return notBegun(g.ref()), ""
	case mayRecord && !g.recorded && !replaced && lifecycle.NeedsStart(vm):
		return m.power.Claim(ctx, vm, g.vmi.UID), ""
	case record == nil && replaced && successor.IsRunning():
		return wait, "it has booted again on " + successor.Status.NodeName
	case unreadable != nil, record != nil && !ours:
		return wait, "another node's maintenance has a record of it, and is left to start it"
	case record == nil && g.recorded && !replaced:
		return wait, "someone else has stopped it since"
	case m.task.beside:
		return wait, "assist starts it again"
	case ours && (record.Intent == undo.Stop || m.waitsForRestore(s, vm)):
		return wait, offUntilRestore
	case ours && node != nil && node.CordonPending:
		return reconcile.WaitFor(g.ref(), reconcile.Waiting, report.ReasonStarting,
			"it is started once the node is cordoned").Quiet(), ""
	case ours:
		wait = m.power.Revive(ctx, s, vm)
	default:
		wait = m.power.Booting(ctx, s, vm)
	}
	if wait.State != reconcile.Failed && wait.Reason != report.ReasonNoTargetNode {
		return wait, ""
	}
	return m.cannotStart(s, vm, wait)
}

const offUntilRestore = "it is off until the node is restored"

// cannotStart fails the run for a VM that stays off, unless it may.
func (m *guestMonitor) cannotStart(
	s *cluster.Snapshot, vm *cluster.VM, cause reconcile.Wait,
) (wait reconcile.Wait, outcome string) {
	wait = cause
	wait.State = reconcile.Failed
	wait.Message = "it is still off: " + cause.Message
	if !m.nodeIsOut(s) {
		return wait, ""
	}
	if m.task.options.MayStayOff(vm) {
		return wait, offUntilRestore
	}
	wait.Flag = "--stop-vm=" + cluster.Key(vm)
	wait.Remedies = remedy.Append(wait.Remedies, remedy.Say("to go on without it until the restore").With(wait.Flag))
	return wait, ""
}

// waitsForRestore reports whether a VM was to be stopped anyway, or could come back only to the node that is
// being emptied.
func (m *guestMonitor) waitsForRestore(s *cluster.Snapshot, vm *cluster.VM) bool {
	return m.nodeIsOut(s) && lifecycle.WaitsForRestore(s, vm, m.power.Node())
}

func (m *guestMonitor) nodeIsOut(s *cluster.Snapshot) bool {
	node := s.Node(m.power.Node())
	return node != nil && undo.InMaintenance(s, node)
}
