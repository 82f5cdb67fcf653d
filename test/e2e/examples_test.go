package e2e

import (
	"path/filepath"
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

func TestShellExample(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))
	c.addOn("n1", busyVM("slow"), fixture.Deployment("solo", 1), fixture.Budget("solo"))
	maintain := func(node string, command ...string) *run {
		r := c.program(filepath.Join(checkout, "examples", "maintain-node.sh"), append([]string{node}, command...)...)
		r.cmd.Env = append(r.cmd.Env, "TIMEOUT=3s", "PAUSE=0")
		return r.start()
	}

	first := maintain("n1", "kubectl", "get", "node", "n1")
	c.awaitCopies(1)
	first.awaitStderr("attempt 1 on n1 left work to do")
	c.letCopyEnd("slow")
	first.wait().wantExit(exitOK).wantOutput("SchedulingDisabled")
	if copies := c.Ledger.Copies(); len(copies) != 1 || c.running()["slow"] != "n2" || c.node("n1").Spec.Unschedulable {
		t.Errorf("want one copy for all attempts, and n1 back in service; got the copies %v", copies)
	}

	c.addOn("n2", fixture.VM("pinned", "", knob.NotMigratable.To("HostDeviceNotLiveMigratable").OnGuest))
	maintain("n2", "kubectl", "cordon", "n2").wait().wantExit(exitBlocked).wantOutput("n2 is blocked")
	if c.node("n2").Spec.Unschedulable {
		t.Error("the command ran on a blocked node")
	}
	maintain("absent", "true").wait().wantExit(exitError)
	maintain("n1", "false").wait().wantExit(exitIncomplete).wantOutput("stays drained")
}

func TestGoExample(t *testing.T) {
	c := newCluster(t, lab.Options{})
	dir := t.TempDir()
	c.must(goBuild(checkout+"/examples/events", dir, false))
	program := filepath.Join(dir, "events")
	c.add(fixture.Node("n1"))
	c.addOn("n1", fixture.VM("a", ""))

	c.program(program, "n1").start().wait().wantExit(exitError).
		wantOutput("n1 is blocked", "VirtualMachine default/a: ")
	c.add(fixture.Node("n2"))
	c.program(program, "n1").start().wait().wantExit(exitOK).
		wantOutput("plan: migrate default/a", "Migrating default/a", "Done default/a", "n1 is drained")
	if on := c.running()["a"]; on != "n2" {
		t.Errorf("the VM runs on %q", on)
	}
}
