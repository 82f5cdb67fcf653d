// Package guests follows the guests that a run moves, wherever they go, until the run ends. A plan knows only what
// is still on the node; this package notices a guest that dies or freezes on the way, and restarts one that has died.
package guests

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/power"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// watchLag is how far one watch may be behind another. What has not shown by then is taken not to have happened.
const watchLag = 3 * time.Second

// Config is what a Monitor works with.
type Config struct {
	Task     *run.NodeTask
	Power    *power.Manager
	Migrator *migration.Migrator
	// Warn adds a warning to the report.
	Warn func(string)
	// Assisting is set in a run of assist's, which starts a lost VM itself once the monitor has recorded it.
	Assisting bool
	// PowerCut is set in a shutdown, which only records a lost VM, for the restore to start.
	PowerCut bool
}

// Monitor follows the guests of one node's maintenance.
type Monitor struct {
	config Config
	// guests are in the order in which they were added.
	guests []*guest
	byVMI  map[types.UID]*guest
	// waits are those of the last step.
	waits []reconcile.Wait
}

// guest is one run of a VM, which is one VMI.
type guest struct {
	// vmi is the last version that was seen.
	vmi *cluster.VMI
	// from is the node that it is to leave.
	from string
	// missingSince is when it was first found to run at neither end of its migration.
	missingSince time.Time
	// endedAt is when it was first found to have ended, and end is the verdict on that.
	endedAt time.Time
	end     lifecycle.GuestEnd
	// recorded is set once its VM has had an undo record that says to start it.
	recorded bool
	// outcome is set once nothing more will be done to start it again, and says why.
	outcome string

	freezeReported, killReported bool
}

func (g *guest) ref() report.Object { return reconcile.Ref(report.KindVM, g.vmi) }

// NewMonitor returns a Monitor that follows no guest yet.
func NewMonitor(config Config) *Monitor {
	return &Monitor{config: config, byVMI: map[types.UID]*guest{}}
}

// Follow adds a guest that is to leave a node, unless it is followed already.
func (m *Monitor) Follow(vmi *cluster.VMI, from string) {
	if m.byVMI[vmi.UID] == nil {
		g := &guest{vmi: vmi, from: from}
		m.guests = append(m.guests, g)
		m.byVMI[vmi.UID] = g
	}
}

// Step looks at every guest, and returns a wait for each that is lost, paused, in doubt, or being started again.
func (m *Monitor) Step(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	m.waits = nil
	for _, g := range m.guests {
		wait, waiting := m.stepGuest(ctx, s, g)
		if waiting {
			m.waits = append(m.waits, wait)
		}
	}
	return m.waits
}

// stepGuest checks on a guest that runs. For one that has ended, it finds out why, and starts it again if it should.
func (m *Monitor) stepGuest(ctx context.Context, s *cluster.Snapshot, g *guest) (wait reconcile.Wait, waiting bool) {
	current := s.VMIs.Get(g.vmi.Namespace, g.vmi.Name)
	exists := current != nil && current.UID == g.vmi.UID
	if exists {
		g.vmi = current
	}
	if g.end.Verdict == lifecycle.VerdictOpen {
		running := exists && !current.IsFinal() && !cluster.Terminating(current)
		if running {
			return m.checkRunning(s, g)
		}
		m.judgeEnd(s, g, exists)
	}
	m.warnIfKilled(s, g)
	switch g.end.Verdict {
	case lifecycle.VerdictOpen:
		return WaitForCauseOfEnd(g.vmi), true
	case lifecycle.VerdictStopped:
		return reconcile.Wait{}, false
	default:
		return m.startAgain(ctx, s, g)
	}
}

// WaitForCauseOfEnd returns the wait for a guest that has ended, while the cluster has yet to show why.
func WaitForCauseOfEnd(vmi *cluster.VMI) reconcile.Wait {
	wait := reconcile.WaitFor(reconcile.Ref(report.KindVM, vmi), reconcile.Waiting, report.ReasonShuttingDown,
		"its guest has stopped; waiting for its pod to show why")
	return wait.Quiet().WithRemedy(remedy.KubectlDescribe("vmi", vmi.Namespace, vmi.Name))
}

// checkRunning returns a wait for a guest that has migrated, but is paused on its new node or is losing its pod there.
func (m *Monitor) checkRunning(s *cluster.Snapshot, g *guest) (wait reconcile.Wait, waiting bool) {
	m.warnIfMissing(s, g)
	vmi := g.vmi
	if vmi.Status.NodeName == g.from {
		return reconcile.Wait{}, false
	}
	// The source's log tells of a freeze, and is complete once that pod has ended.
	if len(launcher.ExitingOf(s, vmi)) == 0 {
		m.warnIfFrozen(g)
	}
	if cluster.PausedByError(vmi) != nil {
		return pausedOnArrival(s, g), true
	}
	// The guest shuts down when that pod goes, however well the migration went.
	if pod := s.Launcher(vmi); pod == nil || cluster.Terminating(pod) {
		wait := reconcile.WaitFor(g.ref(), reconcile.Waiting, report.ReasonTerminating,
			"it has arrived on %s, but its pod there is ending", vmi.Status.NodeName)
		return wait.Quiet().WithRemedy(remedy.KubectlDescribe("vmi", vmi.Namespace, vmi.Name)), true
	}
	return reconcile.Wait{}, false
}

// pausedOnArrival returns the failure of a guest that an I/O error has paused on its new node.
func pausedOnArrival(s *cluster.Snapshot, g *guest) reconcile.Wait {
	node := g.vmi.Status.NodeName
	message := "it has arrived on " + node + ", and an I/O error has paused it there"
	if lifecycle.PausedArrivals(s)[node] != nil {
		message += "; no more VMs are sent to " + node
	}
	unpause := remedy.Advise("see whether %s reaches its storage, mend that, and then", node).
		WithCommand(remedy.ProgramVirtctl, "unpause", "vmi", g.vmi.Name, "-n", g.vmi.Namespace)
	return reconcile.WaitFor(g.ref(), reconcile.Failed, report.ReasonIOError, "%s", message).WithRemedy(unpause)
}

// judgeEnd sets the verdict on a guest that has ended, if the cluster shows enough, and warns of an unplanned end.
func (m *Monitor) judgeEnd(s *cluster.Snapshot, g *guest, vmiExists bool) {
	if g.endedAt.IsZero() {
		g.endedAt = s.Now
	}
	ending := s.ObservedEndOf(g.vmi.UID)
	if vmiExists && !ending.Seen {
		return // A fresh read is ahead of the watch, which will bring the versions in between.
	}
	g.end = lifecycle.JudgeEnd(s, m.config.Task.Options.DiscardVMs, g.vmi)
	noTrace := g.end.Verdict == lifecycle.VerdictOpen && ending.Cause == cluster.EndUnknown
	if noTrace && s.Now.Sub(g.endedAt) >= watchLag {
		g.end = lifecycle.JudgeUnseenEnd(s, g.vmi)
	}
	if g.end.Message == "" {
		return
	}
	m.config.Task.Log.Say(report.EventWarning, g.ref(), "%s", g.end.Message)
	if g.end.Verdict == lifecycle.VerdictStopped {
		m.config.Warn(fmt.Sprintf("VM %s: %s", g.ref(), g.end.Message))
	}
}

// EndOf returns the verdict on a VMI that has ended. ended is false for one that still runs or is not followed.
func (m *Monitor) EndOf(vmi types.UID) (end lifecycle.GuestEnd, ended bool) {
	g := m.byVMI[vmi]
	if g == nil {
		return lifecycle.GuestEnd{}, false
	}
	return g.end, !g.endedAt.IsZero()
}

// Waits returns those of the last step.
func (m *Monitor) Waits() []reconcile.Wait { return m.waits }

// WaitsFor reports whether the last step had a wait for a VM.
func (m *Monitor) WaitsFor(vm report.Object) bool { return run.WaitsFor(m.waits, vm) }

// Nodes returns the nodes on which the guests were last seen.
func (m *Monitor) Nodes() sets.Set[string] {
	nodes := sets.New[string]()
	for _, g := range m.guests {
		nodes.Insert(g.vmi.Status.NodeName)
	}
	return nodes.Delete("")
}
