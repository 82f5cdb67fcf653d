package roll

import (
	"errors"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestANodeThatIsAnnotatedMidwayIsLeftInService(t *testing.T) {
	for name, test := range map[string]struct {
		width int
		node  string
		// after is when it is annotated. The drain of n2 takes ten minutes.
		after time.Duration
		want  []string
	}{
		"before its turn":              {1, "n2", 30 * time.Second, []string{"n1", "n3"}},
		"during its drain":             {1, "n2", 3 * time.Minute, []string{"n1", "n3"}},
		"while another node is out":    {2, "n2", 30 * time.Second, []string{"n1", "n3"}},
		"too late, during its command": {1, "n1", 30 * time.Second, []string{"n1", "n2", "n3"}},
	} {
		t.Run(name, func(t *testing.T) {
			withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
				c.CopyTimes = map[string]time.Duration{"b": 10 * time.Minute}
				time.AfterFunc(test.after, func() {
					c.ChangeNode(test.node, plantest.NodeAnnotation(lifecycle.OnDrainAnnotation, "block"))
				})
				r, err := m.roll(Options{MaxUnavailable: intstr.FromInt(test.width), SkipBlocked: true})
				m.wantNodes(test.want...)
				m.wantCordoned()
				if slices.Contains(test.want, test.node) {
					if err != nil {
						c.Errorf("got %v", err)
					}
					return
				}
				skipped := r.Nodes[slices.Index(namesOf(r.Nodes), test.node)]
				if !errors.Is(err, run.ErrIncomplete) || !run.HasReason(skipped.Blockers, report.ReasonAnnotated) {
					c.Errorf("got %v: %+v", err, skipped)
				}
			})
		})
	}
}

func TestASkippedNodeIsTakenAgainOnceItsAnnotationIsRemoved(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		c.CopyTimes = map[string]time.Duration{"a": time.Minute}
		time.AfterFunc(30*time.Second, func() {
			c.ChangeNode("n1", plantest.NodeAnnotation(lifecycle.OnDrainAnnotation, "block"))
		})
		time.AfterFunc(90*time.Second, func() {
			c.ChangeNode("n1", func(node *corev1.Node) { delete(node.Annotations, lifecycle.OnDrainAnnotation) })
		})
		r, err := m.roll(Options{SkipBlocked: true})
		if err != nil || len(r.Nodes) != 3 || m.nodes[0] == "n1" {
			c.Errorf("got %v after the command ran on %v: %+v", err, m.nodes, r.Nodes)
		}
		m.wantCordoned()
	})
}

func TestASkipDoesNotHideALostGuest(t *testing.T) {
	objects := enginetest.Objects(fixture.Node("n3"), enginetest.Manual("lost", "n1"), fixture.VM("slow", "n1"))
	enginetest.With(t, objects, func(c *enginetest.Cluster) {
		m := &maintenance{c: c}
		c.CopyTimes = map[string]time.Duration{"slow": time.Hour}
		time.AfterFunc(20*time.Second, func() { c.EndGuest("lost", fixture.GuestFails, fixture.PodEnds) })
		time.AfterFunc(30*time.Second, func() {
			c.ChangeNode("n1", plantest.NodeAnnotation(lifecycle.OnDrainAnnotation, "block"))
		})
		r, _ := m.roll(Options{SkipBlocked: true})
		c.WantRemaining(r, report.ReasonGuestLost, "booted again")
		m.wantNodes()
		m.wantCordoned()
	})
}

// withASkipMidway has n1 annotated after one of its two VMs has left it.
func withASkipMidway(t *testing.T, test func(*enginetest.Cluster, *maintenance)) {
	t.Helper()
	objects := enginetest.Objects(fixture.Node("n3"), fixture.VM("quick", "n1"), fixture.VM("slow", "n1"))
	enginetest.With(t, objects, func(c *enginetest.Cluster) {
		c.CopyTimes = map[string]time.Duration{"slow": time.Minute}
		time.AfterFunc(30*time.Second, func() {
			c.ChangeNode("n1", plantest.NodeAnnotation(lifecycle.OnDrainAnnotation, "block"))
		})
		test(c, &maintenance{c: c})
	})
}

func TestANodeThatIsTakenAgainReportsBothItsDrains(t *testing.T) {
	withASkipMidway(t, func(c *enginetest.Cluster, m *maintenance) {
		time.AfterFunc(90*time.Second, func() {
			c.ChangeNode("n1", func(node *corev1.Node) { delete(node.Annotations, lifecycle.OnDrainAnnotation) })
		})
		r, err := m.roll(Options{SkipBlocked: true})
		n1 := r.Nodes[slices.Index(namesOf(r.Nodes), "n1")]
		if err != nil || len(n1.VMs) != 2 || !n1.VMs[0].Done || !n1.VMs[1].Done {
			c.Errorf("got %v: %+v", err, n1.VMs)
		}
	})
}

func TestBringBackIncludesANodeThatWasSkippedMidway(t *testing.T) {
	withASkipMidway(t, func(c *enginetest.Cluster, m *maintenance) {
		r, _ := m.roll(Options{SkipBlocked: true, BringBack: true})
		if len(r.BringBack) != 1 || r.BringBack[0].To != "n1" || r.Nodes[0].Result != report.Blocked {
			c.Errorf("n1 is %s, and the VMs that came back are %+v", r.Nodes[0].Result, r.BringBack)
		}
	})
}
