package roll

import (
	"slices"
	"testing"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan/nodestatus"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func (m *maintenance) rollsInStatus() []report.RollStatus {
	return nodestatus.Of(m.c.Snapshot(), nil).Rolls
}

func TestAFinishedRollLeavesTheStatusWhicheverNodeIsDeleted(t *testing.T) {
	for _, deleted := range []string{"n1", "n3"} {
		withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
			m.mustRoll(Options{ID: "may"})
			c.Delete(fixture.Node(deleted))
			if rolls := m.rollsInStatus(); len(rolls) > 0 {
				c.Errorf("without %s, the status has %+v", deleted, rolls)
			}
		})
	}
}

func TestARollThatIsGivenUpLeavesTheStatusAndCanStillBeResumed(t *testing.T) {
	for name, stop := range map[string]func(*maintenance){
		"at a node": func(m *maintenance) { m.stopAt("n2", Options{ID: "june"}) },
		"between two": func(m *maintenance) {
			_, _ = m.roll(Options{ID: "june", Precheck: failingOn("n3"), SettleTimeout: time.Minute})
		},
	} {
		t.Run(name, func(t *testing.T) {
			withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
				stop(m)
				rolls := m.rollsInStatus()
				if len(rolls) != 1 || !slices.Equal(rolls[0].ClearedBy, []string{"n2"}) {
					c.Fatalf("the status has %+v", rolls)
				}
				restored, _ := c.Restore("n2")
				GiveUp(c.Context(), c.Session(), restored)
				if rolls := m.rollsInStatus(); len(rolls) > 0 {
					c.Errorf("after the restore, the status has %+v", rolls)
				}
				m.stopAt("n3", Options{ID: "june"})
				if rolls := m.rollsInStatus(); len(rolls) != 1 || slices.Contains(m.nodes[1:], "n1") {
					c.Errorf("the command ran on %v, and the status has %+v", m.nodes, rolls)
				}
			})
		})
	}
}
