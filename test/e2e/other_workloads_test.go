package e2e

import (
	"os"
	"path/filepath"
	"testing"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
)

// newPreemptionCluster has the VM vip on n1, and on n2 a VM that the scheduler would preempt for it.
func newPreemptionCluster(t *testing.T) *cluster {
	t.Helper()
	c := newCluster(t, lab.Options{})
	c.add(smallNode("n1"), smallNode("n2"))
	c.kubectl("create", "priorityclass", "gold", "--value=10")
	gold := fixture.Spec(func(spec *virtv1.VirtualMachineInstanceSpec) { spec.PriorityClassName = "gold" })
	c.addOn("n1", fixture.VM("vip", "", fixture.Memory("5Gi"), gold))
	c.addOn("n2", fixture.VM("humble", "", fixture.Memory("5Gi")))
	return c
}

func TestRecoverPreemptsNoVM(t *testing.T) {
	c := newPreemptionCluster(t)
	c.powerOff()
	c.vmdrain("recover", "n1", "--powered-off", "-o", "json").wantRefusal().wantCause("vip", report.ReasonPreemption).
		wantOutput("default/humble")

	c.kubectl("delete", "vm", "humble", "--cascade=foreground")
	c.vmdrain("recover", "n1", "--powered-off").wantExit(exitOK)
	c.wantHosted("n2", "vip")
}

func TestAMigrationPreemptsAPodButNoVM(t *testing.T) {
	c := newPreemptionCluster(t)
	c.vmdrain("n1", "-o", "json").wantRefusal().wantCause("vip", report.ReasonPreemption).wantOutput("default/humble")

	c.kubectl("delete", "vm", "humble", "--cascade=foreground")
	c.addOn("n2", fixture.Pod("batch", "", fixture.Requests("memory", "5Gi")))
	c.vmdrain("n1").wantExit(exitOK).wantOutput("preempt")
	c.wantHosted("n2", "vip")
}

func TestARollKeepsOffANodeThatSomeoneHasDrainedMeanwhile(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2", "n3"))
	done := filepath.Join(t.TempDir(), "done")
	roll := c.command("roll", "n1", "n2", "--no-reboot", "--", "sh", "-c",
		`echo patching; until [ -e "$0" ]; do sleep 0.1; done`, done).start()
	roll.awaitStderr("n1 | patching")
	c.vmdrain("n2", "--reason=new DIMMs").wantExit(exitOK)
	c.must(os.WriteFile(done, nil, 0o600))

	roll.wait().wantExit(exitIncomplete).wantOutput("new DIMMs")
	c.wantStates("n2 drained")
}
