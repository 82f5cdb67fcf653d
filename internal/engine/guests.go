package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/power"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// watchLag is how far one watch may be behind another before what it has not shown is taken not to have happened.
const watchLag = 3 * time.Second

// guestMonitor follows the guests that a node's work concerns, wherever they go, until that work ends. A plan
// knows only what is still on the node. This notices a guest that dies or freezes, and brings back one that has died.
type guestMonitor struct {
	task     *nodeTask
	power    *power.Manager
	migrator *migration.Migrator
	warn     func(string)
	guests   entries[types.UID, *guest]
	// holds are those of the last step.
	holds []reconcile.Hold
}

// guest is one run of a VM.
type guest struct {
	// vmi is the last version that was seen.
	vmi *cluster.VMI
	// from is the node that it is to leave.
	from string
	// doubtSince is when it was first found to have ended, or to run nowhere.
	doubtSince time.Time
	// ended is set once it no longer runs. end stays open until that has been judged.
	ended bool
	end   plan.GuestEnd
	// recorded is set once its VM has been given a record to be started by.
	recorded bool
	// settled is set once nothing more is done to bring it back. outcome says how that ended.
	settled bool
	outcome string
	// told is set once its freeze, or its kill, has been looked for.
	told bool
}

func (g *guest) ref() report.Object { return reconcile.Ref(report.KindVM, g.vmi) }

func (n *nodeTask) newGuestMonitor(power *power.Manager, migrator *migration.Migrator, warn func(string)) *guestMonitor {
	return &guestMonitor{task: n, power: power, migrator: migrator, warn: warn}
}

// follow adds a guest, unless it is followed already.
func (m *guestMonitor) follow(vmi *cluster.VMI, from string) *guest {
	if m.guests.values[vmi.UID] == nil {
		m.guests.set(vmi.UID, &guest{vmi: vmi, from: from})
	}
	return m.guests.values[vmi.UID]
}

// resume adds a VM that an earlier run was bringing back. That run has told of its end, so it is no failure of this one.
func (m *guestMonitor) resume(vm *cluster.VM, ended types.UID, from string) {
	vmi := &cluster.VMI{ObjectMeta: metav1.ObjectMeta{
		Namespace:       vm.Namespace,
		Name:            vm.Name,
		UID:             ended,
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(vm, virtv1.VirtualMachineGroupVersionKind)},
	}}
	m.follow(vmi, from).end = plan.GuestEnd{
		Verdict: plan.VerdictEvicted,
		Why:     report.Why{Reason: report.ReasonResumed, Message: "it went down before this run"},
	}
}

// step returns a hold for each guest that is lost, paused, in doubt, or being brought back.
func (m *guestMonitor) step(ctx context.Context, s *cluster.Snapshot) []reconcile.Hold {
	m.holds = nil
	for _, g := range m.guests.all() {
		if hold, held := m.check(ctx, s, g); held {
			m.holds = append(m.holds, hold)
		}
	}
	return m.holds
}

// update is step for a run that has ended. It returns the run's last holds, with its own in place of any on the same VMs.
func (m *guestMonitor) update(ctx context.Context, s *cluster.Snapshot, last []reconcile.Hold) []reconcile.Hold {
	before := m.holds
	stale := slices.Concat(before, m.step(ctx, s))
	kept := cluster.Filter(last, func(hold reconcile.Hold) bool {
		return !slices.ContainsFunc(stale, func(other reconcile.Hold) bool { return other.Object == hold.Object })
	})
	return slices.Concat(m.holds, kept)
}

func (m *guestMonitor) check(ctx context.Context, s *cluster.Snapshot, g *guest) (reconcile.Hold, bool) {
	current := s.VMIs.Get(g.vmi.Namespace, g.vmi.Name)
	exists := current != nil && current.UID == g.vmi.UID
	if exists {
		g.vmi = current
	}
	if g.end.Verdict == plan.VerdictOpen {
		if exists && !current.IsFinal() && !cluster.Terminating(current) {
			return m.checkRunning(s, g)
		}
		g.ended = true
		m.judge(s, g)
	}
	m.tellKill(s, g)
	switch g.end.Verdict {
	case plan.VerdictOpen:
		return reconcile.On(g.ref(), reconcile.Waiting, report.ReasonShuttingDown, "its guest has stopped; waiting for its pod to show why").
			Quiet().
			Remedied(remedy.Describe("vmi", g.vmi.Namespace, g.vmi.Name)), true
	case plan.VerdictStopped:
		return reconcile.Hold{}, false
	}
	return m.bringBack(ctx, s, g)
}

func (m *guestMonitor) checkRunning(s *cluster.Snapshot, g *guest) (reconcile.Hold, bool) {
	vmi, node := g.vmi, g.vmi.Status.NodeName
	if launcher.NoGuestAtEitherEnd(s, vmi) {
		if m.doubted(s, g) {
			m.task.log.WarnOnce(g.ref(), "%s", launcher.DescribeNoGuest(vmi))
		}
		return reconcile.Hold{}, false
	}
	g.doubtSince = time.Time{}
	if node == g.from {
		return reconcile.Hold{}, false
	}
	// The source's log tells of a freeze, and is complete once that pod has ended.
	if len(launcher.ExitingOf(s, vmi)) == 0 {
		m.tellFreeze(g)
	}
	if paused := cluster.PausedByError(vmi); paused != nil {
		return reconcile.On(g.ref(), reconcile.Failed, report.ReasonIOError,
			"it has arrived on %s, and an I/O error has paused it there; no more VMs are sent to %s", node, node).
			Remedied(remedy.Say("see whether %s reaches its storage, mend that, and then", node).
				Run(remedy.ProgramVirtctl, "unpause", "vmi", vmi.Name, "-n", vmi.Namespace)), true
	}
	// Its guest shuts down when that pod goes, however well the migration went.
	if pod := s.Launcher(vmi); pod == nil || cluster.Terminating(pod) {
		return reconcile.On(g.ref(), reconcile.Waiting, report.ReasonTerminating, "it has arrived on %s, but its pod there is ending", node).
			Quiet().
			Remedied(remedy.Describe("vmi", vmi.Namespace, vmi.Name)), true
	}
	return reconcile.Hold{}, false
}

// doubted reports whether a guest has been in doubt for longer than a lagging watch explains.
func (m *guestMonitor) doubted(s *cluster.Snapshot, g *guest) bool {
	if g.doubtSince.IsZero() {
		g.doubtSince = s.Now
	}
	return s.Now.Sub(g.doubtSince) >= watchLag
}

func (m *guestMonitor) judge(s *cluster.Snapshot, g *guest) {
	g.end = plan.JudgeEnd(s, m.task.options, g.vmi)
	noTrace := g.end.Verdict == plan.VerdictOpen && s.EndingOf(g.vmi.UID).Cause == cluster.EndUnknown
	if noTrace && m.doubted(s, g) {
		g.end = plan.JudgeUnseenEnd(g.vmi)
	}
	if g.end.Message != "" {
		m.task.log.Say(report.EventWarning, g.ref(), "%s", g.end.Message)
	}
}

func (m *guestMonitor) tell(g *guest, news string) {
	m.task.log.Say(report.EventWarning, g.ref(), "it %s", news)
	m.warn(fmt.Sprintf("VM %s %s", g.ref(), news))
}

func (m *guestMonitor) tellFreeze(g *guest) {
	state := g.vmi.Status.MigrationState
	if g.told || state == nil || state.SourceNode != g.from {
		return
	}
	if freeze := m.migrator.Freeze(g.vmi); freeze != "" {
		g.told = true
		m.tell(g, freeze)
	}
}

func (m *guestMonitor) tellKill(s *cluster.Snapshot, g *guest) {
	ending := s.EndingOf(g.vmi.UID)
	if g.told || !ending.Killed || ending.Node != g.from {
		return
	}
	g.told = true
	m.tell(g, fmt.Sprintf("did not shut down when asked, and was killed at the end of its grace period of %s; its file systems may need a check",
		cluster.GracePeriod(g.vmi)))
}

// bringBack is for a guest that was lost or evicted. A lost one keeps a hold for good, so that the run fails.
func (m *guestMonitor) bringBack(ctx context.Context, s *cluster.Snapshot, g *guest) (reconcile.Hold, bool) {
	var starting reconcile.Hold
	if !g.settled {
		starting, g.outcome = m.start(ctx, s, g)
		g.settled = g.outcome != ""
		if g.settled && g.end.Verdict == plan.VerdictEvicted {
			m.warn(fmt.Sprintf("VM %s: %s; %s", g.ref(), g.end.Message, g.outcome))
		}
	}
	switch {
	case g.end.Verdict == plan.VerdictEvicted:
		return starting, !g.settled
	case g.settled:
		return reconcile.On(g.ref(), reconcile.Failed, report.ReasonGuestLost, "%s; %s", g.end.Message, g.outcome).
			Quiet().
			Remedied(remedy.Say("tell its owner, and see what happened").
				Kubectl("get", "events", "-n", g.vmi.Namespace, "--field-selector", "involvedObject.name="+g.vmi.Name)), true
	}
	starting.Reason = report.ReasonGuestLost
	starting.Message = g.end.Message + "; " + starting.Message
	return starting, true
}

// start takes a VM one step towards running. It returns either the hold for that or, once there is no more to do, the outcome.
func (m *guestMonitor) start(ctx context.Context, s *cluster.Snapshot, g *guest) (hold reconcile.Hold, outcome string) {
	vm := s.VMOf(g.vmi)
	if obstacle := plan.ObstacleToStart(vm, g.vmi); obstacle != "" {
		return hold, obstacle
	}
	successor := s.VMIs.Get(vm.Namespace, vm.Name)
	replaced := successor != nil && successor.UID != g.vmi.UID
	record, unreadable := undo.ReadVM(vm)
	ours := record != nil && record.Node == m.power.Node()
	// A restart of ours that the guest's end has overtaken would never be carried out.
	free := unreadable == nil && (record == nil || ours && record.Intent == undo.Restart && record.VMI == g.vmi.UID)
	g.recorded = g.recorded || ours && record.Intent == undo.Start

	switch {
	case !m.task.mayWork(ctx):
		return notBegun(g.ref()), ""
	case free && !g.recorded && !replaced && plan.NeedsStart(vm):
		hold = m.power.Claim(ctx, vm, g.vmi.UID)
	case record == nil && replaced && successor.IsRunning():
		return hold, "it has booted again on " + successor.Status.NodeName
	case unreadable != nil, record != nil && (!ours || record.Intent == undo.Stop):
		return hold, "it is off until a restore starts it"
	case record == nil && g.recorded && !replaced:
		return hold, "someone else has stopped it since"
	case m.task.beside:
		return hold, "it is being started again" // By assist, in its order.
	case ours && m.waitsForRestore(s, vm):
		return hold, "it is off until the node is restored"
	case ours:
		hold = m.power.Revive(ctx, s, vm)
	default:
		hold = m.power.Booting(ctx, s, vm)
	}
	if hold.State == reconcile.Failed || hold.Reason == report.ReasonNoTargetNode {
		return hold, "it is still off: " + hold.Message
	}
	return hold, ""
}

// waitsForRestore reports whether a VM was to be stopped anyway, or could only come back to the node that is being emptied.
func (m *guestMonitor) waitsForRestore(s *cluster.Snapshot, vm *cluster.VM) bool {
	node := s.Node(m.power.Node())
	if node == nil || !undo.InMaintenance(s, node) {
		return false
	}
	resident := undo.OfNode(s, node.Name).Resident(vm.Namespace, vm.Name)
	return resident != nil && resident.Stop || !plan.StartsBesideCordon(s, vm)
}

// endOf returns the verdict on a VMI that has ended, and false for one that still runs or is not followed.
func (m *guestMonitor) endOf(vmi types.UID) (plan.GuestEnd, bool) {
	g := m.guests.values[vmi]
	if g == nil {
		return plan.GuestEnd{}, false
	}
	return g.end, g.end.Verdict != plan.VerdictOpen || g.ended
}

// holding reports whether the last step had a hold on a VM.
func (m *guestMonitor) holding(vm report.Object) bool {
	return slices.ContainsFunc(m.holds, func(h reconcile.Hold) bool { return h.Object == vm })
}

// conclude says what there is left to say when the work ends.
func (m *guestMonitor) conclude() {
	for _, g := range m.guests.all() {
		if g.vmi.Status.Phase == virtv1.Running && g.vmi.Status.NodeName != g.from {
			m.tellFreeze(g)
		}
	}
}

// nodes lists a node, and those that the guests have gone to.
func (m *guestMonitor) nodes(first string) []string {
	nodes := sets.New(first)
	for _, g := range m.guests.all() {
		nodes.Insert(g.vmi.Status.NodeName)
	}
	return sets.List(nodes.Delete(""))
}
