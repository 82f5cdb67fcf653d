package plan

import (
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestAnAnnotatedNodeIsBlockedWhateverTheFlags(t *testing.T) {
	for value, want := range map[string]report.Reason{
		"block":   report.ReasonAnnotated,
		"Blocked": report.ReasonInvalidAnnotation,
		"stop":    report.ReasonInvalidAnnotation,
	} {
		node := fixture.Node("n1", plantest.NodeAnnotation(lifecycle.OnDrainAnnotation, value))
		n := planN1(Options{StopUnmovable: true, BestEffort: true, Force: true}, node, fixture.Node("n2"))
		if len(n.Blockers) != 1 || n.Blockers[0].Reason != want {
			t.Fatalf("%s: got %+v", value, n.Report())
		}
		plantest.WantWords(t, n.Blockers[0].Message, "vmdrain.io/on-drain="+value)
		plantest.WantWords(t, remedyOf(n.Blockers[0].Why), "annotate node n1 vmdrain.io/on-drain-")
	}
}

func TestAnAnnotatedNodeIsStillATargetAndCanBeRecovered(t *testing.T) {
	blocked := plantest.NodeAnnotation(lifecycle.OnDrainAnnotation, "block")
	s := fixture.Snapshot(fixture.KubeVirt("v1.9.0"), fixture.VM("a", "n1"),
		fixture.Node("n1", blocked, fixture.Unreachable()), fixture.Node("n2", blocked))
	n := New(s, &Options{}, Hints{}).Recover("n1")
	if isBlocked(n) || n.VMs[0].Target != "n2" {
		t.Errorf("got %+v", n.Report())
	}
}
