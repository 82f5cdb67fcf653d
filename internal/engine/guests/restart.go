package guests

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const offUntilRestore = "it is off until the node is restored"

// Resume adds a VM that an earlier run was starting again. That run has reported the end of the VMI, so this
// one only has to start the VM.
func (m *Monitor) Resume(s *cluster.Snapshot, vm *cluster.VM, endedVMI types.UID, from string) {
	owner := metav1.NewControllerRef(vm, virtv1.VirtualMachineGroupVersionKind)
	m.Follow(&cluster.VMI{ObjectMeta: metav1.ObjectMeta{
		Namespace:       vm.Namespace,
		Name:            vm.Name,
		UID:             endedVMI,
		OwnerReferences: []metav1.OwnerReference{*owner},
	}}, from)
	g := m.byVMI[endedVMI]
	g.endedAt = s.Now
	g.end = lifecycle.GuestEnd{
		Verdict: lifecycle.VerdictRestart,
		Why:     report.Why{Reason: report.ReasonResumed, Message: "it went down before this run"},
	}
}

// AnyDown reports whether a guest has gone down, and has yet to be started again.
func (m *Monitor) AnyDown() bool {
	return slices.ContainsFunc(m.guests, func(g *guest) bool {
		shouldRun := g.end.Verdict == lifecycle.VerdictRestart || g.end.Verdict == lifecycle.VerdictLost
		return shouldRun && g.outcome == ""
	})
}

// startAgain takes a guest that has ended one step towards running. One that was lost, and so went down with
// nobody's consent, keeps a failed wait even once it runs, so that the run fails.
func (m *Monitor) startAgain(ctx context.Context, s *cluster.Snapshot, g *guest) (wait reconcile.Wait, waiting bool) {
	lost := g.end.Verdict == lifecycle.VerdictLost
	if g.outcome == "" {
		wait, g.outcome = m.start(ctx, s, g)
		if g.outcome == "" {
			wait.Message = g.end.Message + "; " + wait.Message
			if lost {
				wait.Reason = report.ReasonGuestLost
			}
			return wait, true
		}
		if !lost {
			m.config.Warn(fmt.Sprintf("VM %s: %s; %s", g.ref(), g.end.Message, g.outcome))
		}
	}
	if lost {
		return lostGuest(g), true
	}
	return reconcile.Wait{}, false
}

// lostGuest returns the failure that says how a guest was lost, and what has become of it.
func lostGuest(g *guest) reconcile.Wait {
	failure := reconcile.WaitFor(g.ref(), reconcile.Failed, report.ReasonGuestLost, "%s; %s", g.end.Message, g.outcome)
	events := remedy.Advise("tell its owner, and see what happened").
		Kubectl("get", "events", "-n", g.vmi.Namespace, "--field-selector", "involvedObject.name="+g.vmi.Name)
	return failure.Quiet().WithRemedy(events)
}

// start gives the guest's VM an undo record if it needs one, and then starts it. It returns what it waits for or,
// once there is nothing more to do, a sentence on the outcome.
func (m *Monitor) start(ctx context.Context, s *cluster.Snapshot, g *guest) (wait reconcile.Wait, outcome string) {
	vm := s.VMOf(g.vmi)
	if obstacle := lifecycle.ObstacleToStart(vm, g.vmi); obstacle != "" {
		return reconcile.Wait{}, obstacle
	}
	record, unreadable := undo.ReadVM(vm)
	recordIsOurs := record != nil && record.Node == m.config.Power.Node()
	recordIsOthers := !recordIsOurs && undo.VouchedVM(s, vm) != nil
	if recordIsOurs && record.Intent == undo.Start {
		g.recorded = true
	}
	if !m.config.Task.MayWork(ctx) {
		return run.NotBegun(g.ref()), ""
	}
	switch {
	case recordIsOthers, unreadable != nil && !runsAgain(s, g):
		return reconcile.Wait{}, "another node's maintenance has a record of it, and is left to start it"
	case m.config.PowerCut && needsRecord(s, g):
		return m.config.Power.RecordForStart(ctx, vm, g.vmi.UID), ""
	case m.config.PowerCut:
		return reconcile.Wait{}, offUntilRestore
	case recordIsOurs:
		return m.startRecorded(ctx, s, g, record)
	default:
		return m.startUnrecorded(ctx, s, g)
	}
}

const startedByAssist = "assist starts it again"

// startUnrecorded is start for a VM that has no undo record: it has yet to get one, needs none, or is done with it.
func (m *Monitor) startUnrecorded(
	ctx context.Context, s *cluster.Snapshot, g *guest,
) (wait reconcile.Wait, outcome string) {
	vm := s.VMOf(g.vmi)
	successor := successorOf(s, g)
	switch {
	case needsRecord(s, g):
		return m.config.Power.RecordForStart(ctx, vm, g.vmi.UID), ""
	case runsAgain(s, g):
		return reconcile.Wait{}, "it has booted again on " + successor.Status.NodeName
	case successor == nil && g.recorded:
		return reconcile.Wait{}, "someone else has stopped it since"
	case m.config.Assisting:
		return reconcile.Wait{}, startedByAssist
	}
	booting := m.config.Power.BootWait(ctx, s, vm)
	return m.checkBoot(s, vm, booting)
}

// startRecorded is start for a VM that has an undo record of this node's maintenance.
func (m *Monitor) startRecorded(
	ctx context.Context, s *cluster.Snapshot, g *guest, record *undo.VM,
) (wait reconcile.Wait, outcome string) {
	vm := s.VMOf(g.vmi)
	nodeRecord := undo.OfNode(s, m.config.Power.Node())
	// The guest ended before KubeVirt carried out our restart, which it now never will.
	restartOvertaken := record.Intent == undo.Restart && record.VMI == g.vmi.UID
	switch {
	case restartOvertaken && needsRecord(s, g):
		return m.config.Power.RecordForStart(ctx, vm, g.vmi.UID), ""
	case m.config.Assisting:
		return reconcile.Wait{}, startedByAssist
	case record.Intent == undo.Stop || m.StaysOffUntilRestore(s, vm):
		return reconcile.Wait{}, offUntilRestore
	case nodeRecord != nil && nodeRecord.CordonPending:
		wait := reconcile.WaitFor(g.ref(), reconcile.Waiting, report.ReasonStarting,
			"it is started once the node is cordoned")
		return wait.Quiet(), ""
	}
	booting := m.config.Power.StepTowardsRunning(ctx, s, vm)
	return m.checkBoot(s, vm, booting)
}

// successorOf returns the VMI that has taken the place of a guest's, or nil.
func successorOf(s *cluster.Snapshot, g *guest) *cluster.VMI {
	if vmi := s.VMIs.Get(g.vmi.Namespace, g.vmi.Name); vmi != nil && vmi.UID != g.vmi.UID {
		return vmi
	}
	return nil
}

func runsAgain(s *cluster.Snapshot, g *guest) bool {
	successor := successorOf(s, g)
	return successor != nil && successor.IsRunning()
}

// needsRecord reports whether a guest's VM will not start by itself, and has never had a record that says to start it.
func needsRecord(s *cluster.Snapshot, g *guest) bool {
	return !g.recorded && successorOf(s, g) == nil && lifecycle.NeedsStart(s.VMOf(g.vmi))
}

// checkBoot passes on the wait for a VM that is booting. If the VM cannot boot, that fails the run, unless the
// user has allowed it to stay off until the node is restored.
func (m *Monitor) checkBoot(
	s *cluster.Snapshot, vm *cluster.VM, booting reconcile.Wait,
) (wait reconcile.Wait, outcome string) {
	if booting.State != reconcile.Failed && booting.Reason != report.ReasonNoTargetNode {
		return booting, ""
	}
	failure := booting
	failure.State = reconcile.Failed
	failure.Message = "it is still off: " + booting.Message
	if !m.nodeInMaintenance(s) {
		return failure, ""
	}
	if m.config.Task.Options.MayStayOff(vm) {
		return reconcile.Wait{}, offUntilRestore
	}
	failure.Flag = "--stop-vm=" + cluster.Key(vm)
	leaveOff := remedy.Advise("to go on without it until the restore").WithFlags(failure.Flag)
	failure.Remedies = remedy.Append(failure.Remedies, leaveOff)
	return failure, ""
}

// StaysOffUntilRestore reports whether a VM was to be stopped anyway, or could start only on the node that is
// being emptied.
func (m *Monitor) StaysOffUntilRestore(s *cluster.Snapshot, vm *cluster.VM) bool {
	return m.nodeInMaintenance(s) && lifecycle.WaitsForRestore(s, vm, m.config.Power.Node())
}

func (m *Monitor) nodeInMaintenance(s *cluster.Snapshot) bool {
	node := s.Node(m.config.Power.Node())
	return node != nil && undo.InMaintenance(s, node)
}
