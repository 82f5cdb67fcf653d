package migration

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// orphanTimeout, in seconds, frees the slot of an unschedulable target if we are no longer there to do it.
const orphanTimeout = "90"

// nodeLabelValue returns a node's name in a form that a label can hold.
func nodeLabelValue(node string) string {
	if len(validation.IsValidLabelValue(node)) == 0 {
		return node
	}
	return digest(node)
}

func digest(text string) string { return fmt.Sprintf("%.5x", sha256.Sum256([]byte(text))) }

// New returns the migration for an attempt to move a VMI out of its launcher.
// Its name follows from the snapshot, so that asking twice cannot create two.
func New(s *cluster.Snapshot, move Move, attempt int) *cluster.Migration {
	var name string
	for i := 0; name == "" || s.Migrations.Get(move.VMI.Namespace, name) != nil; i++ {
		stem := strings.TrimRight(fmt.Sprintf("%.40s", move.VMI.Name), ".-")
		name = fmt.Sprintf("vmdrain-%s-%s", stem, digest(fmt.Sprint(move.Launcher.UID, "/", i)))
	}
	return &cluster.Migration{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: move.VMI.Namespace,
			Name:      name,
			Labels: map[string]string{
				undo.NodeLabel:      nodeLabelValue(move.Node),
				undo.SourcePodLabel: string(move.Launcher.UID),
				undo.AttemptLabel:   strconv.Itoa(attempt),
			},
			Annotations: map[string]string{virtv1.MigrationUnschedulablePodTimeoutSecondsAnnotation: orphanTimeout},
		},
		Spec: virtv1.VirtualMachineInstanceMigrationSpec{VMIName: move.VMI.Name, AddedNodeSelector: move.Steer},
	}
}

func isOurs(m *cluster.Migration) bool { return m.Labels[undo.SourcePodLabel] != "" }

// leaves reports whether a migration is one of ours out of a launcher.
func leaves(m *cluster.Migration, launcher *corev1.Pod) bool {
	return m.Labels[undo.SourcePodLabel] == string(launcher.UID)
}

func attemptOf(m *cluster.Migration) int {
	n, _ := strconv.Atoi(m.Labels[undo.AttemptLabel]) // Others' migrations have none, and count as 0.
	return n
}

func countsAsFailure(m *cluster.Migration) bool {
	return m.Status.Phase == virtv1.MigrationFailed && m.Labels[undo.SettledLabel] == ""
}

// stateOf returns what is known of a migration's copy. The VMI has the live
// state, but that is the previous migration's until this one is handed off.
func stateOf(vmi *cluster.VMI, m *cluster.Migration) *virtv1.VirtualMachineInstanceMigrationState {
	for _, state := range []*virtv1.VirtualMachineInstanceMigrationState{
		vmi.Status.MigrationState, m.Status.MigrationState,
	} {
		if state != nil && state.MigrationUID == m.UID {
			return state
		}
	}
	return &virtv1.VirtualMachineInstanceMigrationState{}
}

// handedOff reports whether virt-controller has given a migration to the nodes' handlers.
func handedOff(state *copyState) bool { return state.TargetNode != "" }

// awaitsHandlers reports whether the handlers have a migration, and have yet to begin its copy.
func awaitsHandlers(state *copyState) bool {
	return handedOff(state) && state.StartTimestamp == nil && !state.Completed && !state.Failed
}

// switchedOver reports whether a guest has begun to run on a migration's target. The VMI
// names that node only a moment later, and the migration completes later still.
func switchedOver(vmi *cluster.VMI, state *copyState) bool {
	return state.TargetNodeDomainReadyTimestamp != nil || handedOff(state) && state.TargetNode == vmi.Status.NodeName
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
