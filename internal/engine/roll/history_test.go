package roll

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// moves returns "n1 migrate a" for each VM that a report has as done.
func moves(r *report.Report) string {
	var lines []string
	for _, n := range r.Nodes {
		for _, vm := range cluster.Filter(n.VMs, func(vm report.VM) bool { return vm.Done }) {
			lines = append(lines, fmt.Sprint(n.Name, " ", vm.Action, " ", vm.Name))
		}
	}
	return strings.Join(lines, ", ")
}

func (m *maintenance) wantMoves(r *report.Report, want string) {
	m.c.Helper()
	if got := moves(r); got != want {
		m.c.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestOneIDHasOneReport(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		c.Put(enginetest.Restarted("db", "n1"), enginetest.Replica("api", "n1"), enginetest.Stopped("gpu", "n2"))
		m.failOn = []string{"n2"}
		began := time.Now()
		first, _ := m.roll(Options{ID: "june"})
		m.failOn = nil
		time.Sleep(time.Hour)
		for _, which := range []string{"resumed", "finished"} {
			r, err := m.roll(Options{ID: "june"})
			if err != nil || !r.StartedAt.Equal(began) {
				c.Fatalf("the %s roll: %v, and it began at %v", which, err, r.StartedAt)
			}
			m.wantMoves(r, "n1 migrate a, n1 restart db, n2 migrate b, n2 stop gpu, n3 migrate c")
			n1 := first.Nodes[0]
			diff := gocmp.Diff(n1.VMs, r.Nodes[0].VMs) + gocmp.Diff(n1.Pods, r.Nodes[0].Pods) +
				gocmp.Diff(n1.Timeline, r.Nodes[0].Timeline) + gocmp.Diff(first.Nodes[1].VMs[0], r.Nodes[1].VMs[0])
			if diff != "" {
				c.Errorf("the %s roll (-first +later):\n%s", which, diff)
			}
			if r.Nodes[1].VMs[1].Off || r.Nodes[2].Timeline[0].Start < time.Hour.Seconds() {
				c.Errorf("the %s roll has %+v", which, r.Nodes[1:])
			}
		}
	})
}

func TestAResumedRollReportsWhatAKilledOneCouldNot(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		c.Put(enginetest.Restarted("db", "n1"), enginetest.Stopped("gpu", "n1"))
		m.stopAt("n1", Options{ID: "june"})
		c.ChangeNode("n1", func(node *corev1.Node) {
			place := undo.PlaceIn(node, "june")
			place.History = &undo.History{}
			place.Write(node)
		})
		m.noteAhead("june", "n3")
		m.moveByHand("c", fake.Spare)
		r, _ := m.roll(Options{ID: "june"})
		m.wantMoves(r, "n1 migrate a, n1 restart db, n1 stop gpu, n2 migrate b, n3 migrate c")
	})
}

func TestAVMThatCameBackBetweenTwoRunsIsReportedTwice(t *testing.T) {
	withThreeNodes(t, func(_ *enginetest.Cluster, m *maintenance) {
		m.stopAt("n1", Options{ID: "june"})
		m.bringBack()
		r, _ := m.roll(Options{ID: "june"})
		m.wantMoves(r, "n1 migrate a, n1 migrate a, n2 migrate b, n3 migrate c")
	})
}

func TestAnInterruptedDrainKeepsItsTimes(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		c.Put(fixture.VM("slow", "n1"))
		c.CopyTimes = map[string]time.Duration{"slow": 2 * time.Minute}
		ctx, cancel := context.WithTimeout(c.Context(), time.Minute)
		defer cancel()
		_, _ = Run(ctx, c.Session(), []string{"n1"}, Options{ID: "june", Maintain: m.run})
		r, _ := m.roll(Options{ID: "june"})
		if vm := r.Nodes[0].VMs[0]; vm.Name != "a" || vm.Seconds == 0 {
			c.Errorf("got %+v", r.Nodes[0].VMs)
		}
	})
}

func TestANodeThatAnEarlierReleaseFinishedIsReportedWithItsShutdowns(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		c.ChangeNode("n1", func(node *corev1.Node) {
			node.Annotations[undo.RollAnnotation] = `{"version":2,"node":"n1","id":"june","stage":"finished",` +
				`"time":"2026-01-02T03:04:05Z","total":3,"down":["win/dc01"]}`
		})
		r, _ := m.roll(Options{ID: "june"})
		if n := r.Nodes[0]; n.Name != "n1" || !strings.Contains(strings.Join(n.Warnings, ""), "win/dc01") {
			c.Errorf("got %+v", n)
		}
	})
}
