package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/power"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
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
	// warn adds a warning to the report.
	warn   func(string)
	guests entries[types.UID, *guest]
	// waits are those of the last step.
	waits []reconcile.Wait
}

// guest is one run of a VM.
type guest struct {
	// vmi is the last version that was seen.
	vmi *cluster.VMI
	// from is the node that it is to leave.
	from string
	// missingSince is when it was first found to run at neither end of its migration, and endedAt when to have ended.
	missingSince, endedAt time.Time
	// end stays open until its end has been judged.
	end lifecycle.GuestEnd
	// recorded is set once its VM has been given a record to be started by.
	recorded bool
	// outcome is set once there is nothing more to do to bring it back, and says why.
	outcome string

	toldFreeze, toldKill bool
}

func (g *guest) ref() report.Object { return reconcile.Ref(report.KindVM, g.vmi) }

func (n *nodeTask) newGuestMonitor(
	power *power.Manager, migrator *migration.Migrator, warn func(string),
) *guestMonitor {
	return &guestMonitor{task: n, power: power, migrator: migrator, warn: warn}
}

// follow adds a guest, unless it is followed already.
func (m *guestMonitor) follow(vmi *cluster.VMI, from string) *guest {
	if m.guests.values[vmi.UID] == nil {
		m.guests.set(vmi.UID, &guest{vmi: vmi, from: from})
	}
	return m.guests.values[vmi.UID]
}

// step returns a hold for each guest that is lost, paused, in doubt, or being brought back.
func (m *guestMonitor) step(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	m.waits = nil
	for _, g := range m.guests.all() {
		if wait, held := m.check(ctx, s, g); held {
			m.waits = append(m.waits, wait)
		}
	}
	return m.waits
}

// update is step for a run that has ended. It returns the run's last holds, with its own in place of any on
// the same VMs.
func (m *guestMonitor) update(ctx context.Context, s *cluster.Snapshot, last []reconcile.Wait) []reconcile.Wait {
	notOurs := func(wait reconcile.Wait) bool { return !m.holding(wait.Object) }
	kept := cluster.Filter(last, notOurs)
	m.step(ctx, s)
	return slices.Concat(m.waits, cluster.Filter(kept, notOurs))
}

func (m *guestMonitor) check(ctx context.Context, s *cluster.Snapshot, g *guest) (reconcile.Wait, bool) {
	current := s.VMIs.Get(g.vmi.Namespace, g.vmi.Name)
	exists := current != nil && current.UID == g.vmi.UID
	if exists {
		g.vmi = current
	}
	if g.end.Verdict == lifecycle.VerdictOpen {
		if exists && !current.IsFinal() && !cluster.Terminating(current) {
			return m.checkRunning(s, g)
		}
		m.judge(s, g, exists)
	}
	m.tellKill(s, g)
	switch g.end.Verdict {
	case lifecycle.VerdictOpen:
		return awaitVerdict(g.vmi), true
	case lifecycle.VerdictStopped:
		return reconcile.Wait{}, false
	}
	return m.bringBack(ctx, s, g)
}

func awaitVerdict(vmi *cluster.VMI) reconcile.Wait {
	ref := reconcile.Ref(report.KindVM, vmi)
	return reconcile.WaitFor(ref, reconcile.Waiting, report.ReasonShuttingDown,
		"its guest has stopped; waiting for its pod to show why").
		Quiet().
		WithRemedy(remedy.Describe("vmi", vmi.Namespace, vmi.Name))
}

func (m *guestMonitor) checkRunning(s *cluster.Snapshot, g *guest) (reconcile.Wait, bool) {
	vmi := g.vmi
	node := vmi.Status.NodeName
	m.tellMissing(s, g)
	if node == g.from {
		return reconcile.Wait{}, false
	}
	// The source's log tells of a freeze, and is complete once that pod has ended.
	if len(launcher.ExitingOf(s, vmi)) == 0 {
		m.tellFreeze(g)
	}
	if cluster.PausedByError(vmi) != nil {
		message := "it has arrived on " + node + ", and an I/O error has paused it there"
		if lifecycle.PausedArrivals(s)[node] != nil {
			message += "; no more VMs are sent to " + node
		}
		return reconcile.WaitFor(g.ref(), reconcile.Failed, report.ReasonIOError, "%s", message).
			WithRemedy(remedy.Say("see whether %s reaches its storage, mend that, and then", node).
				Run(remedy.ProgramVirtctl, "unpause", "vmi", vmi.Name, "-n", vmi.Namespace)), true
	}
	// Its guest shuts down when that pod goes, however well the migration went.
	if pod := s.Launcher(vmi); pod == nil || cluster.Terminating(pod) {
		return reconcile.WaitFor(g.ref(), reconcile.Waiting, report.ReasonTerminating,
			"it has arrived on %s, but its pod there is ending", node).
			Quiet().
			WithRemedy(remedy.Describe("vmi", vmi.Namespace, vmi.Name)), true
	}
	return reconcile.Wait{}, false
}

func (m *guestMonitor) judge(s *cluster.Snapshot, g *guest, exists bool) {
	if g.endedAt.IsZero() {
		g.endedAt = s.Now
	}
	ending := s.EndingOf(g.vmi.UID)
	if exists && !ending.Seen {
		return // A fresh read is ahead of the watch, which will bring the versions in between.
	}
	g.end = lifecycle.JudgeEnd(s, m.task.options.DiscardVMs, g.vmi)
	noTrace := g.end.Verdict == lifecycle.VerdictOpen && ending.Cause == cluster.EndUnknown
	if noTrace && s.Now.Sub(g.endedAt) >= watchLag {
		g.end = lifecycle.JudgeUnseenEnd(s, g.vmi)
	}
	if g.end.Message == "" {
		return
	}
	m.task.log.Say(report.EventWarning, g.ref(), "%s", g.end.Message)
	if g.end.Verdict == lifecycle.VerdictStopped {
		m.warn(fmt.Sprintf("VM %s: %s", g.ref(), g.end.Message))
	}
}

func (m *guestMonitor) tell(g *guest, news string) {
	m.task.log.Say(report.EventWarning, g.ref(), "it %s", news)
	m.warn(fmt.Sprintf("VM %s %s", g.ref(), news))
}

func (m *guestMonitor) tellMissing(s *cluster.Snapshot, g *guest) {
	switch {
	case !launcher.NoGuestAtEitherEnd(s, g.vmi):
		g.missingSince = time.Time{}
	case g.missingSince.IsZero():
		g.missingSince = s.Now
	case s.Now.Sub(g.missingSince) >= watchLag:
		m.task.log.WarnOnce(g.ref(), "%s", launcher.DescribeNoGuest(g.vmi))
	}
}

func (m *guestMonitor) tellFreeze(g *guest) {
	state := g.vmi.Status.MigrationState
	if g.toldFreeze || state == nil || state.SourceNode != g.from {
		return
	}
	if freeze := m.migrator.Freeze(g.vmi); freeze != "" {
		g.toldFreeze = true
		m.tell(g, freeze)
	}
}

func (m *guestMonitor) tellKill(s *cluster.Snapshot, g *guest) {
	ending := s.EndingOf(g.vmi.UID)
	if g.toldKill || !ending.Killed || ending.Node != g.from {
		return
	}
	g.toldKill = true
	m.tell(g, fmt.Sprintf("did not shut down when asked, and was killed at the end of its grace period of %s; "+
		"its file systems may need a check", cluster.GracePeriod(g.vmi)))
}

// conclude tells of the freezes whose source pod had yet to end when the work did.
func (m *guestMonitor) conclude() {
	for _, g := range m.guests.all() {
		if g.vmi.IsRunning() && g.vmi.Status.NodeName != g.from {
			m.tellFreeze(g)
		}
	}
}

// endOf returns the verdict on a VMI that has ended, and false for one that still runs or is not followed.
func (m *guestMonitor) endOf(vmi types.UID) (lifecycle.GuestEnd, bool) {
	g := m.guests.values[vmi]
	if g == nil {
		return lifecycle.GuestEnd{}, false
	}
	return g.end, !g.endedAt.IsZero()
}

// holding reports whether the last step had a hold on a VM.
func (m *guestMonitor) holding(vm report.Object) bool {
	return slices.ContainsFunc(m.waits, func(h reconcile.Wait) bool { return h.Object == vm })
}

// nodes lists a node, and those that the guests have gone to.
func (m *guestMonitor) nodes(first string) []string {
	nodes := sets.New(first)
	for _, g := range m.guests.all() {
		nodes.Insert(g.vmi.Status.NodeName)
	}
	return sets.List(nodes.Delete(""))
}
