package schedule

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestAHotplugIsCountedOnceInARoll(t *testing.T) {
	snug := fixture.Allocatable(corev1.ResourceMemory, "3328Mi")
	s := fixture.Snapshot(fixture.Node("n1", snug), fixture.Node("n2", snug), plantest.HotpluggingMemory("2Gi", "3Gi"))
	p := plan.New(s, &plan.Options{}, plan.Hints{})
	p = applyMaintenance(p.Clone(), p.Drain("n1")...)
	if vm := p.Drain("n2")[0].VMs[0]; vm.Target != "n1" {
		t.Errorf("it cannot move back: %s", vm.Message)
	}
}
