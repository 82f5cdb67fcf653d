package roll

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestANodeWithRooksOSDsIsTaintedOnlyIfTheyTolerateIt(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		prepare := fixture.Labels("app", "rook-ceph-osd-prepare")
		finished := func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded }
		c.Put(
			enginetest.Restarted("a", "n1"),
			fixture.Pod("strict", "n2", prepare, finished),
			fixture.Pod("tolerant", "n3", prepare, finished, fixture.Tolerates(undo.PendingTaint)),
		)
		var tainted []*corev1.Node
		time.AfterFunc(30*time.Second, func() { tainted = cluster.Filter(c.Snapshot().Nodes, undo.Pending) })
		r, err := m.roll(Options{})
		if err != nil || len(tainted) != 1 || tainted[0].Name != "n3" {
			c.Errorf("got %v, with %d nodes tainted", err, len(tainted))
		}
		if warnings := strings.Join(r.Warnings, "\n"); !strings.Contains(warnings, "may land on n2 and reboot again") {
			c.Errorf("the warnings are %q", warnings)
		}
	})
}
