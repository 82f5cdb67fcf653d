package migration

import (
	"cmp"
	"fmt"
	"slices"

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

// diagnoseQueue says why a migration has no target pod yet.
func (d diagnoser) diagnoseQueue() diagnosis {
	if backup := cluster.BackupInProgress(d.vmi); backup != "" {
		found := d.newDiagnosis(reconcile.Waiting, report.ReasonBackup,
			"waiting for its backup %s to end, since KubeVirt begins no migration until then", backup)
		found.Remedies = remedy.List(remedy.Advise("let the backup finish, or have its owner delete it").
			Kubectl("get", "virtualmachinebackups", "-n", d.vmi.Namespace))
		return found
	}
	// The condition that blames a backup outlasts it by a moment.
	condition := blockingCondition(d.migration)
	if condition != nil && condition.Type != virtv1.VirtualMachineInstanceMigrationBlockedByBackup {
		if condition.Type == virtv1.VirtualMachineInstanceMigrationRejectedByResourceQuota {
			return d.newDiagnosis(reconcile.Waiting, report.ReasonQuota,
				"the namespace's quota has no room for its target pod")
		}
		return d.newDiagnosis(reconcile.Waiting, report.ReasonQueued,
			"KubeVirt holds its migration back: %s", cmp.Or(condition.Message, string(condition.Type)))
	}
	if component := d.snapshot.KubeVirtDown(); component != "" {
		return d.newDiagnosis(reconcile.Waiting, report.ReasonKubeVirtDown, "no %s pod is Ready", component)
	}
	if exiting := launcher.ExitingOf(d.snapshot, d.vmi); len(exiting) > 0 {
		return diagnosis{Wait: leftoverPodWait(d.vmi, exiting[0])}
	}
	if holders := slotHolders(d.snapshot, d.vmi.Status.NodeName); len(holders) > 0 {
		return d.queuedBehind(holders)
	}
	return d.awaitingOrFailing(stageCreatePod)
}

// leftoverPodWait returns the Wait of a VMI that cannot migrate until a pod of its last migration has ended.
func leftoverPodWait(vmi *cluster.VMI, pod *corev1.Pod) reconcile.Wait {
	return reconcile.WaitFor(reconcile.Ref(report.KindVM, vmi), reconcile.Waiting, report.ReasonTerminating,
		"waiting for pod %s, which its last migration left behind, to end", pod.Name).
		Quiet().
		WithRemedy(remedy.KubectlDescribe("pod", pod.Namespace, pod.Name))
}

// queuedBehind returns the diagnosis of a migration that waits for a slot. It names those of the
// migrations in the slots that the same node's maintenance did not start.
func (d diagnoser) queuedBehind(holders []*cluster.Migration) diagnosis {
	var others, stuck []string
	for _, m := range holders {
		sameMaintenance := isOurs(m) && m.Labels[undo.NodeLabel] == d.migration.Labels[undo.NodeLabel]
		if sameMaintenance {
			continue
		}
		others = append(others, fmt.Sprintf("%s (of VM %s)", cluster.Key(m), m.Spec.VMIName))
		vmi := d.snapshot.VMIs.Get(m.Namespace, m.Spec.VMIName)
		target := d.snapshot.TargetPod(vmi, m)
		if target != nil && launcher.WhyNotStarted(d.snapshot, target, d.events).Stuck {
			stuck = append(stuck, cluster.Key(m))
		}
	}
	var found diagnosis
	switch {
	case len(stuck) > 0:
		found = d.newDiagnosis(reconcile.Waiting, report.ReasonQueued,
			"queued in KubeVirt, behind others' migrations whose targets cannot start: %s", text.ShortList(stuck))
	case len(others) > 0:
		found = d.newDiagnosis(reconcile.Waiting, report.ReasonQueued,
			"queued in KubeVirt, whose migration slots are held by %s", text.ShortList(others))
		// A roll's nodes queue behind each other all the time.
		anyForeign := slices.ContainsFunc(holders, func(m *cluster.Migration) bool { return !isOurs(m) })
		found.Routine = !anyForeign
	default:
		found = d.newDiagnosis(reconcile.Waiting, report.ReasonMigrating, "queued in KubeVirt, behind other migrations")
		found.Routine = true
	}
	found.Remedies = remedy.List(remedy.Advise("let those end, or have their owners cancel them").
		Kubectl("get", "vmim", "-A"))
	// Behind a running copy, the wait has that copy's limit.
	if len(stuck) == 0 && slices.ContainsFunc(holders, inRunningPhase) {
		found.State = reconcile.Working
	}
	return found
}

func inRunningPhase(m *cluster.Migration) bool { return m.Status.Phase == virtv1.MigrationRunning }

// slotHolders returns the migrations that leave no slot for one more from a node, or nil if there is a slot.
func slotHolders(s *cluster.Snapshot, node string) []*cluster.Migration {
	var all, fromNode []*cluster.Migration
	for _, m := range s.Migrations {
		if m.IsFinal() {
			continue
		}
		// A migration whose VMI has gone can stay unfinished for good.
		vmi := s.VMIs.Get(m.Namespace, m.Spec.VMIName)
		if vmi == nil || !vmi.IsRunning() {
			continue
		}
		stillQueued := !m.IsRunning() && s.TargetPod(vmi, m) == nil
		if stillQueued {
			continue
		}
		all = append(all, m)
		if vmi.Status.NodeName == node || stateOf(vmi, m).SourceNode == node {
			fromNode = append(fromNode, m)
		}
	}
	perNode, perCluster := s.MigrationLimits()
	switch {
	case len(fromNode) >= perNode:
		return fromNode
	case len(all) >= perCluster:
		return all
	}
	return nil
}

// blockingCondition returns the condition for which KubeVirt does not begin a migration, or nil.
func blockingCondition(migration *cluster.Migration) *virtv1.VirtualMachineInstanceMigrationCondition {
	i := slices.IndexFunc(migration.Status.Conditions, func(c virtv1.VirtualMachineInstanceMigrationCondition) bool {
		return c.Status == corev1.ConditionTrue && c.Type != virtv1.VirtualMachineInstanceMigrationAbortRequested
	})
	if i < 0 {
		return nil
	}
	return &migration.Status.Conditions[i]
}
