package nodestatus

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// describeNode fills in a node's state and what goes with it, and returns a warning or "". It leaves the state empty
// if the node is simply in service. outstanding says whether other objects have changes of its maintenance, other
// than holds. n must list them all already.
func describeNode(planner *plan.Planner, n *report.NodeStatus, outstanding bool) (warning string) {
	s := planner.Snapshot()
	node := s.Node(n.Name)
	if node == nil {
		if !outstanding && len(n.Held) == 0 {
			return ""
		}
		n.State = report.StateForgotten
		return "it has been deleted, but not restored"
	}

	holder, purpose := s.LockHolder(n.Name)
	n.Ready = cluster.NodeReady(node)
	n.Holder = holder
	n.Restoring = purpose == cluster.LockRestore
	record, unreadable := undo.ReadNode(node)
	if unreadable != nil {
		warning = unreadable.Error()
	} else if record != nil {
		n.User = record.User
		n.Since = new(record.Time.UTC())
		n.Reason = record.Reason
		n.FailedGate = record.IsGateCordon()
		n.Shutdown = record.OutForPowerCut()
	}

	ours := outstanding || metav1.HasAnnotation(node.ObjectMeta, undo.Annotation)
	noted := metav1.HasAnnotation(node.ObjectMeta, undo.NoteAnnotation)
	inMaintenance := ours || noted && isClosed(node)
	switch {
	case !n.Ready && !inMaintenance:
		describeDown(planner, n, node)
	case inMaintenance || node.Spec.Unschedulable:
		describeOutOfService(planner, n, node, record, ours)
		if record.Fenced(node) && n.Ready {
			warning = "it was fenced, but is Ready with its old boot ID: its old guests may still run, so power it off"
		}
	case len(n.Held) > 0 && noted:
		describeHeld(planner, n, node)
	case len(n.Held) > 0: // A tenant can make a budget that looks like a hold.
		warning = "it has no record of the holds that name it, which a restore of it deletes"
	case holder != "": // A run is about to begin there, or a roll waits for the cluster to settle.
		warning = "it is in service, but locked by " + holder
	}
	return warning
}

// isClosed reports whether a node is cordoned, or is being deleted, which is how Karpenter drains one.
func isClosed(node *corev1.Node) bool { return node.Spec.Unschedulable || cluster.Terminating(node) }

// describeHeld describes a node that is in service, and of whose maintenance only holds are left.
func describeHeld(planner *plan.Planner, n *report.NodeStatus, node *corev1.Node) {
	countWork(planner, n)
	n.State = report.StateForgotten
	if platform.FindUpdates(planner.Snapshot()).Of(node).Stage >= platform.Taking {
		n.State = report.StateHeld
	}
}

// describeDown describes a node that is not Ready, and that no maintenance has taken out. It lists the VMs that died
// with it.
func describeDown(planner *plan.Planner, n *report.NodeStatus, node *corev1.Node) {
	s := planner.Snapshot()
	n.State = report.StateDown
	if since := cluster.UnreachableSince(node); !since.IsZero() {
		n.Since = new(since.UTC())
	}
	for _, vmi := range lifecycle.RunningWhenNodeDied(s, n.Name) {
		n.VMs = append(n.VMs, report.Finding{
			Object: report.Object{Kind: report.KindVM, Namespace: vmi.Namespace, Name: vmi.Name},
			Why:    report.Why{Reason: report.ReasonNodeUnreachable, Message: lifecycle.AfterPodLoss(s.VMOf(vmi), vmi)},
		})
	}
	countWork(planner, n)
}

// describeOutOfService describes a node that is cordoned, or on which vmdrain has changed something, as ours says.
// record is its undo record, or nil.
func describeOutOfService(
	planner *plan.Planner, n *report.NodeStatus, node *corev1.Node, record *undo.Node, ours bool,
) {
	countWork(planner, n)
	drained := isClosed(node) && drainHasFinished(n, record)
	podsLeftToUpdater := drained && record.Assisted && n.PodsLeft > 0
	fenced := record.Fenced(node)
	recovered := fenced && recoveryHasFinished(planner.Snapshot(), n)
	switch {
	case n.Restoring:
		n.State = report.StateDraining
	case podsLeftToUpdater:
		n.State = report.StateCordoned
	case drained || recovered:
		n.State = report.StateDrained
	case shutdownHasFinished(n, node, record):
		n.State = report.StateStopped
	case n.Holder != "":
		n.State = report.StateDraining
	case !isClosed(node) && !fenced:
		n.State = report.StateForgotten
	case ours:
		n.State = report.StateInterrupted
	default:
		n.State = report.StateCordoned
		n.Since = cordonedSince(node)
	}
}

// drainHasFinished reports whether a drain has been through a node, and has nothing more to do there. Any pods that
// are left are those that its flags skipped. record may be nil.
func drainHasFinished(n *report.NodeStatus, record *undo.Node) bool {
	workLeft := n.VMsLeft > 0 || len(n.OpenBudgets) > 0
	if record == nil || workLeft {
		return false
	}
	// A record of version 1 does not say whether its drain has ended.
	looksFinished := record.Version == 1 && n.PodsLeft == 0 && n.Holder == ""
	return record.Drained || looksFinished
}

// shutdownHasFinished reports whether a shutdown has stopped a node's VMs, and nobody has lifted its cordon by hand.
// record may be nil.
func shutdownHasFinished(n *report.NodeStatus, node *corev1.Node, record *undo.Node) bool {
	if !n.Shutdown || !record.ReadyForPowerCut() || n.VMsLeft > 0 {
		return false
	}
	return isClosed(node) || record.Cordon == nil
}

// recoveryHasFinished reports whether a fenced node is still down, and has no VM left that could be brought back.
func recoveryHasFinished(s *cluster.Snapshot, n *report.NodeStatus) bool {
	busy := n.Holder != "" || n.VMsLeft > 0
	if n.Ready || busy {
		return false
	}
	isStartable := func(vm undo.NotedVM) bool { return vm.VM != "" }
	return !slices.ContainsFunc(undo.Noted(s, n.Name), isStartable)
}

// cordonedSince returns when a node was cordoned, or nil if its taint does not say.
func cordonedSince(node *corev1.Node) *time.Time {
	for _, taint := range node.Spec.Taints {
		if taint.Key == corev1.TaintNodeUnschedulable && taint.TimeAdded != nil {
			return new(taint.TimeAdded.UTC())
		}
	}
	return nil
}

// countWork fills in how many VMs and pods a drain would still take off a node, and the migrations from or to it.
func countWork(planner *plan.Planner, n *report.NodeStatus) {
	planned := planner.Verdicts(n.Name)[0]
	n.VMsLeft = len(cluster.Filter(planned.VMs, func(vm *plan.VM) bool { return !vm.Done }))
	n.PodsLeft = len(cluster.Filter(planned.Pods, func(pod *plan.Pod) bool { return pod.Action != report.PodSkip }))
	n.Migrations = migrationsOf(planner.Snapshot(), n.Name)
}

// migrationsOf returns the active migrations from or to a node. The list is never nil.
func migrationsOf(s *cluster.Snapshot, node string) []report.MigrationStatus {
	migrations := []report.MigrationStatus{}
	for _, vmi := range s.VMIs {
		m := s.ActiveMigration(vmi)
		if m == nil {
			continue
		}
		var target string
		if pod := s.TargetPod(vmi, m); pod != nil {
			target = pod.Spec.NodeName
		}
		if vmi.Status.NodeName == node || target == node {
			migrations = append(migrations, report.MigrationStatus{
				Namespace:   vmi.Namespace,
				Name:        vmi.Name,
				MemoryBytes: cluster.GuestMemory(vmi),
				Target:      target,
				Phase:       string(cmp.Or(m.Status.Phase, virtv1.MigrationPending)),
				Since:       m.CreationTimestamp.UTC(),
			})
		}
	}
	return migrations
}
