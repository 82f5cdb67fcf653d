package migration

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// stuckLimit is how long a target that cannot start may hold a slot. KubeVirt
// itself would leave it there for 5 or 15 minutes.
const stuckLimit = 15 * time.Second

// attempt is what has been seen of one migration. KubeVirt keeps no reason for a
// failure before the copy, so it has to be caught while the target pod exists.
type attempt struct {
	source string
	// seen is the time of the last snapshot that a Step had it in. One that it was created from does not show it.
	seen       time.Time
	migration  *cluster.Migration
	target     string
	failure    string
	stuckSince time.Time

	// state is the last that was seen of the copy.
	state     *copyState
	copyBegan time.Time
	progress  progress
	// timedOut is set once we have cancelled the copy for taking too long.
	timedOut bool
	// throttled is set if it was started with a policy of ours.
	throttled bool
}

// follow says how an unfinished migration stands, and cancels it if it is ours and stuck, or takes too long.
func (m *Migrator) follow(ctx context.Context, s *cluster.Snapshot, move Move, h *history, migration *cluster.Migration) reconcile.Hold {
	if h.current == nil {
		h.current = &attempt{source: move.source()}
		h.failures = max(h.failures, attemptOf(migration)-1)
		if !isOurs(migration) {
			m.log.For(move.Node).Did(move.ref(), "adopted migration %s", migration.Name)
		}
	}
	a, pod := h.current, s.TargetPod(move.VMI, migration)
	a.migration = migration
	a.noteCopy(s.Now, stateOf(move.VMI, migration))
	if a.seen = s.Now; pod != nil {
		a.target = pod.Spec.NodeName
	}
	hold := diagnose(s, move, migration, pod, m.events(ctx))
	switch {
	case hold.Reason == report.ReasonTargetStuck:
		a.failure, a.stuckSince = hold.Message, cmp.Or(a.stuckSince, s.Now)
		// If something that it needs is gone, the next plan says so and spares it further attempts.
		m.client.Recheck(ctx, cluster.References(move.VMI))
		if isOurs(migration) && (s.Now.Sub(a.stuckSince) >= m.stuckLimit() || intoMaintenance(s, pod)) {
			if setback, ok := m.backoff.Try(move.ref(), "cancelling a stuck migration", func() error {
				_, err := m.cancel(ctx, move.Node, migration)
				return err
			}); !ok {
				hold = setback
			}
		}
	case pod != nil && !cluster.Terminating(migration) && !cluster.Terminating(pod):
		a.failure, a.stuckSince = "", time.Time{}
	}
	// KubeVirt's own evacuations would go on failing for ever.
	if !isOurs(migration) && m.spent(move, h) && (hold.State != reconcile.Working || h.overrun != nil && isEvacuation(migration)) {
		return m.exhausted(move, h)
	}
	running := hold.State == reconcile.Working && copying(a.state)
	if running {
		hold = m.enforceTimeout(ctx, s, move, a, hold)
	}
	hold.Migration = &report.Migration{
		VM: move.ref(), MemoryBytes: cluster.GuestMemory(move.VMI), Target: a.target, Phase: phaseOf(migration),
		Since: time.Now().Add(migration.CreationTimestamp.Sub(s.Now)), // By the reader's clock.
	}
	if !preCopy(a.state) {
		hold.Migration.Phase = string(a.state.Mode)
	}
	if running {
		m.addProgress(ctx, s, move, a, &hold)
	}
	return hold
}

func (m *Migrator) stuckLimit() time.Duration {
	if stall := m.options.StallTimeout; stall > 0 {
		return min(stuckLimit, stall/2)
	}
	return stuckLimit
}

func diagnose(s *cluster.Snapshot, move Move, migration *cluster.Migration, pod *corev1.Pod, events launcher.EventSource) reconcile.Hold {
	ref, state := move.ref(), stateOf(move.VMI, migration)
	describe := func(hold reconcile.Hold) reconcile.Hold {
		return hold.Remedied(remedy.Describe("vmim", migration.Namespace, migration.Name))
	}
	switch {
	case state.Mode == virtv1.MigrationPostCopy && !state.Completed:
		return reconcile.On(ref, reconcile.Working, report.ReasonMigrating, "in post-copy to %s, which cannot be cancelled", state.TargetNode)
	case cluster.Terminating(migration):
		return describe(cancelling(migration))
	// A copy can begin between two steps. One of ours is cancelled all the same.
	case copying(state) && (!isOurs(migration) || !intoMaintenance(s, pod)):
		return reconcile.On(ref, reconcile.Working, report.ReasonMigrating, "copying to %s", state.TargetNode)
	case pod == nil:
		return describe(diagnoseQueue(s, move.VMI, migration, events))
	}
	switch cause := launcher.NotStarted(s, pod, events); {
	case intoMaintenance(s, pod):
		return describe(reconcile.On(ref, reconcile.Waiting, report.ReasonTargetStuck, "its target pod has landed on %s, which is in maintenance", pod.Spec.NodeName))
	case cause.Stuck:
		return describe(reconcile.On(ref, reconcile.Waiting, report.ReasonTargetStuck, "its target pod %s", cause.Text))
	case cause.Text != "":
		return describe(reconcile.On(ref, reconcile.Waiting, report.ReasonMigrating, "its target pod %s", cause.Text))
	case pod.Status.Phase == corev1.PodRunning && state.StartTimestamp == nil:
		if failure := launcher.Overdue(s, events, migration, move.VMI); failure != "" {
			return describe(reconcile.On(ref, reconcile.Waiting, report.ReasonTargetStuck, "its target on %s cannot be prepared: %s", pod.Spec.NodeName, failure))
		}
	}
	return describe(reconcile.On(ref, reconcile.Waiting, report.ReasonMigrating, "migration %s is in phase %s", migration.Name, phaseOf(migration)).Quiet())
}

// intoMaintenance is for a target that could not be steered, or whose node has been taken out since.
func intoMaintenance(s *cluster.Snapshot, target *corev1.Pod) bool {
	return target != nil && s.Node(target.Spec.NodeName) != nil && undo.InMaintenance(s, s.Node(target.Spec.NodeName))
}

// diagnoseQueue is for a migration that has no target pod yet.
func diagnoseQueue(s *cluster.Snapshot, vmi *cluster.VMI, migration *cluster.Migration, events launcher.EventSource) reconcile.Hold {
	ref, source := reconcile.Ref(report.KindVM, vmi), vmi.Status.NodeName
	if condition := heldBy(migration); condition != nil {
		if condition.Type == virtv1.VirtualMachineInstanceMigrationRejectedByResourceQuota {
			return reconcile.On(ref, reconcile.Waiting, report.ReasonQuota, "the namespace's quota has no room for its target pod")
		}
		return reconcile.On(ref, reconcile.Waiting, report.ReasonQueued, "KubeVirt holds its migration back: %s", cmp.Or(condition.Message, string(condition.Type)))
	}
	if component := s.KubeVirtDown(); component != "" {
		return reconcile.On(ref, reconcile.Waiting, report.ReasonKubeVirtDown, "no %s pod is Ready", component)
	}
	// Behind running copies, the wait has their limits.
	running := func(m *cluster.Migration, _ *cluster.VMI) bool { return m.Status.Phase == virtv1.MigrationRunning }
	if slotsTaken(s, source, running) {
		return reconcile.On(ref, reconcile.Working, report.ReasonMigrating, "queued in KubeVirt, behind other migrations").Quiet()
	}
	var stuck []string
	if slotsTaken(s, source, func(m *cluster.Migration, other *cluster.VMI) bool {
		target := s.TargetPod(other, m)
		if target != nil && !isOurs(m) && launcher.NotStarted(s, target, events).Stuck {
			stuck = append(stuck, cluster.Key(m))
		}
		return target != nil
	}) && len(stuck) > 0 {
		return reconcile.On(ref, reconcile.Waiting, report.ReasonQueued, "queued in KubeVirt, behind others' migrations whose targets cannot start: %s", text.Some(stuck))
	}
	if failure := launcher.Overdue(s, events, migration, vmi); failure != "" {
		return reconcile.On(ref, reconcile.Waiting, report.ReasonTargetStuck, "its target pod cannot be created: %s", failure)
	}
	return reconcile.On(ref, reconcile.Waiting, report.ReasonMigrating, "KubeVirt has yet to create its target pod").Quiet()
}

// slotsTaken reports whether some of the unfinished migrations leave no slot for one more from a node.
func slotsTaken(s *cluster.Snapshot, node string, counts func(*cluster.Migration, *cluster.VMI) bool) bool {
	perNode, perCluster := s.MigrationLimits()
	for _, m := range s.Migrations {
		// A migration whose VMI has gone can stay unfinished for good.
		if vmi := s.VMIs.Get(m.Namespace, m.Spec.VMIName); !m.IsFinal() && vmi != nil && vmi.IsRunning() && counts(m, vmi) {
			perCluster--
			if vmi.Status.NodeName == node {
				perNode--
			}
		}
	}
	return perNode <= 0 || perCluster <= 0
}

// heldBy returns the condition for which KubeVirt does not begin a migration, or nil.
func heldBy(migration *cluster.Migration) *virtv1.VirtualMachineInstanceMigrationCondition {
	i := slices.IndexFunc(migration.Status.Conditions, func(c virtv1.VirtualMachineInstanceMigrationCondition) bool {
		return c.Status == corev1.ConditionTrue && c.Type != virtv1.VirtualMachineInstanceMigrationAbortRequested
	})
	if i < 0 {
		return nil
	}
	return &migration.Status.Conditions[i]
}
