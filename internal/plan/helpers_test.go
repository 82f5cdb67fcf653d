package plan

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// planN1 plans the drain of n1 in a cluster of the objects and KubeVirt 1.9.
func planN1(options Options, objects ...cluster.Object) *Node {
	return New(fixture.Snapshot(append(objects, fixture.KubeVirt("v1.9.0"))...), &options, Hints{}).Drain("n1")[0]
}

func twoNodes(objects ...cluster.Object) []cluster.Object {
	return append(objects, fixture.Node("n1"), fixture.Node("n2"))
}

func unmigratable(vmi *cluster.VMI) {
	*cluster.Migratable(vmi) = virtv1.VirtualMachineInstanceCondition{
		Type: virtv1.VirtualMachineInstanceIsMigratable, Status: corev1.ConditionFalse,
		Reason:  virtv1.VirtualMachineInstanceReasonDisksNotMigratable,
		Message: "cannot migrate VMI: PVC root is not shared",
	}
}

// pinned makes a guest fit on n1 alone.
func pinned() fixture.GuestOption {
	return fixture.LikePod(fixture.Selects(corev1.LabelHostname, "n1"))
}

// wantWarning fails the test unless one of a node's warnings has all the words.
func wantWarning(t *testing.T, n *Node, words ...string) {
	t.Helper()
	for _, warning := range n.Warnings {
		isMissing := func(word string) bool { return !strings.Contains(warning, word) }
		if !slices.ContainsFunc(words, isMissing) {
			return
		}
	}
	t.Errorf("no warning says all of %q: %q", words, n.Warnings)
}

func isBlocked(n *Node) bool { return n.Report().Result == report.Blocked }

func remedyOf(why report.Why) string { return remedy.Invocation{}.Text(why.Remedies) }
