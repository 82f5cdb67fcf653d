package migration

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// orphanTimeout, in seconds, frees the slot of an unschedulable target if we are no longer there to do it.
const orphanTimeout = "90"

// New returns the migration for an attempt to move a VMI out of its launcher.
// Its name follows from the snapshot, so that asking twice cannot create two.
func New(s *cluster.Snapshot, move Move, attempt int) *cluster.Migration {
	return &cluster.Migration{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: move.VMI.Namespace,
			Name:      unusedName(s, move),
			Labels: map[string]string{
				undo.NodeLabel:      undo.NodeLabelValue(move.Node),
				undo.SourcePodLabel: string(move.Launcher.UID),
				undo.AttemptLabel:   strconv.Itoa(attempt),
			},
			Annotations: map[string]string{virtv1.MigrationUnschedulablePodTimeoutSecondsAnnotation: orphanTimeout},
		},
		Spec: virtv1.VirtualMachineInstanceMigrationSpec{VMIName: move.VMI.Name, AddedNodeSelector: move.NodeSelector},
	}
}

// unusedName returns the first name, of a series that is fixed by the move's launcher, that no migration has.
func unusedName(s *cluster.Snapshot, move Move) string {
	stem := strings.TrimRight(fmt.Sprintf("%.40s", move.VMI.Name), ".-")
	for i := 0; ; i++ {
		name := fmt.Sprintf("vmdrain-%s-%s", stem, undo.ShortHash(fmt.Sprint(move.Launcher.UID, "/", i)))
		if s.Migrations.Get(move.VMI.Namespace, name) == nil {
			return name
		}
	}
}

// isOurs reports whether vmdrain created a migration, in whichever run.
func isOurs(m *cluster.Migration) bool { return m.Labels[undo.SourcePodLabel] != "" }

// isOursFrom reports whether a migration is one of ours out of a launcher.
func isOursFrom(m *cluster.Migration, launcher *corev1.Pod) bool {
	return m.Labels[undo.SourcePodLabel] == string(launcher.UID)
}

func attemptNumber(m *cluster.Migration) int {
	n, _ := strconv.Atoi(m.Labels[undo.AttemptLabel]) // Others' migrations have none, and count as 0.
	return n
}

// countsAsFailure reports whether a migration has failed, and ResetAttempts has not written it off.
func countsAsFailure(m *cluster.Migration) bool {
	return m.Status.Phase == virtv1.MigrationFailed && m.Labels[undo.SettledLabel] == ""
}

// stateOf returns what is known of a migration's copy, and never nil. The VMI has the live
// state, but that is the previous migration's until this one is handed off.
func stateOf(vmi *cluster.VMI, m *cluster.Migration) *copyState {
	for _, state := range []*copyState{vmi.Status.MigrationState, m.Status.MigrationState} {
		if state != nil && state.MigrationUID == m.UID {
			return state
		}
	}
	return &copyState{}
}

// handedOff reports whether virt-controller has given a migration to the nodes' handlers.
func handedOff(state *copyState) bool { return state.TargetNode != "" }

// awaitsHandlers reports whether the handlers have a migration, and have yet to begin its copy.
func awaitsHandlers(state *copyState) bool {
	ended := state.Completed || state.Failed
	return handedOff(state) && state.StartTimestamp == nil && !ended
}

// switchedOver reports whether a guest has begun to run on a migration's target. The VMI
// names that node only a moment later, and the migration completes later still.
func switchedOver(vmi *cluster.VMI, state *copyState) bool {
	vmiNamesTarget := handedOff(state) && state.TargetNode == vmi.Status.NodeName
	return state.TargetNodeDomainReadyTimestamp != nil || vmiNamesTarget
}

// TargetOf returns the node to which the handlers are moving a migration's guest, or "".
func TargetOf(vmi *cluster.VMI, m *cluster.Migration) string { return stateOf(vmi, m).TargetNode }

// VMOf names the VM that a migration is for.
func VMOf(m *cluster.Migration) report.Object {
	return report.Object{Kind: report.KindVM, Namespace: m.Namespace, Name: m.Spec.VMIName}
}

func phaseOf(m *cluster.Migration) string {
	return string(cmp.Or(m.Status.Phase, virtv1.MigrationPending))
}
