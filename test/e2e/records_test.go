package e2e

import (
	"fmt"
	"testing"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
)

// writeRecordedEdit makes an edit and writes its record in one request, as a run does. labels and spec are JSON.
func (c *cluster) writeRecordedEdit(resource, name, record, labels, spec string) {
	c.t.Helper()
	c.kubectl("patch", resource, name, "--type=merge", "-p",
		fmt.Sprintf(`{"metadata":{"annotations":{%q:%q},"labels":%s},"spec":%s}`, recordKey, record, labels, spec))
}

func (c *cluster) leaveOpenBudget(version int) {
	c.t.Helper()
	c.writeRecordedEdit("pdb", "solo", fmt.Sprintf(`{"version":%d,"node":"n1","pod":"solo-0",`, version)+
		`"threshold":{"original":{"minAvailable":1,"maxUnavailable":null},`+
		`"ours":{"minAvailable":0,"maxUnavailable":null}}}`,
		`{}`, `{"minAvailable":0}`)
}

func (c *cluster) leaveHaltedVM(version int, name string) {
	c.t.Helper()
	owner := ""
	if version > 1 {
		owner = fmt.Sprintf(`"vm":%q,`, c.vm(name).UID)
	}
	c.writeRecordedEdit("vm", name,
		fmt.Sprintf(`{"version":%d,"node":"n1","intent":"stop",%s"vmi":%q,`, version, owner, c.guest(name).UID)+
			`"strategy":{"original":{"runStrategy":"Manual","running":null},`+
			`"ours":{"runStrategy":"Halted","running":null}}}`,
		`{}`, `{"runStrategy":"Halted"}`)
	c.eventually("the VM is off", func() bool { return c.running()[name] == "" })
}

// The node's record of these versions lists no budget, and need not list every VM.
func TestReleasedRecordsAreCarriedOnAndUndone(t *testing.T) {
	t.Parallel()
	for version, resident := range map[int]string{
		1: `{"namespace":"default","name":"a"}`,
		2: `{"namespace":"default","name":"a","stop":true,"down":true}`,
	} {
		for _, drainAgain := range []bool{false, true} {
			t.Run(fmt.Sprintf("version %d, drained again: %v", version, drainAgain), func(t *testing.T) {
				c := newPair(t, lab.Options{}, manualVM("a"), manualVM("unlisted"), fixture.StatefulSet("solo", 1),
					fixture.Budget("solo"))
				before := c.baseline()
				c.writeRecordedEdit("node", "n1",
					fmt.Sprintf(`{"version":%d,"node":"n1","user":"ada","time":"2026-01-02T03:04:05Z",`, version)+
						`"cordon":{"original":false,"ours":true},"label":{"original":null,"ours":"true"},"vms":[`+
						resident+`]}`,
					`{"remediation.medik8s.io/exclude-from-remediation":"true"}`, `{"unschedulable":true}`)
				c.leaveOpenBudget(version)
				c.leaveHaltedVM(version, "a")
				c.leaveHaltedVM(version, "unlisted")

				if drainAgain {
					c.vmdrain("n1").wantExit(exitOK)
				}
				c.vmdrain("restore", "n1").wantExit(exitOK)
				c.wantBaseline(before)
				c.wantGuests(ledger.Boot, "a", "unlisted")
			})
		}
	}
}

func TestATenantsRecordHoldsNothingUp(t *testing.T) {
	c := newPair(t, lab.Options{}, restartedVM("books"))
	for name, record := range map[string]string{
		"forged":  `{"version":2,"node":"n1","intent":"restart","vmi":"none"}`,
		"damaged": `{"version":99,"node":"n1"}`,
	} {
		c.add(fixture.VM(name, "", fixture.Memory("200Gi")).RunStrategy(virtv1.RunStrategyHalted).
			Edit(func(vm *virtv1.VirtualMachine) {
				vm.Annotations = map[string]string{recordKey: record}
			}))
	}
	c.vmdrain("roll", "n1", "n2", "--no-reboot", "--", "true").wantExit(exitOK).
		wantOutput("default/forged", "remove that annotation", "default/damaged")
	if running := c.running(); len(running) != 1 || running["books"] == "" {
		t.Errorf("these run: %v", running)
	}
}

func TestRestoreUndoesTheRecordsOfADeletedNode(t *testing.T) {
	c := newPair(t, lab.Options{}, stoppedByDrain("a"))
	c.vmdrain("n1").wantExit(exitOK)
	c.kubectl("delete", "node", "n1")
	c.vmdrain("restore", "n1").wantExit(exitOK)
	c.wantHosted("n2", "a")
}

func TestWhateverEndsARunFirstClosesAKilledRunsBudget(t *testing.T) {
	t.Parallel()
	for name, next := range map[string]func(*cluster){
		"a refusal": func(c *cluster) {
			c.addOn("n2", unmovableVM("blocker"))
			c.vmdrain("n1", "n2").wantExit(exitBlocked)
		},
		"a roll that is refused": func(c *cluster) {
			c.addOn("n2", unmovableVM("blocker"))
			c.vmdrain("roll", "n1", "n2", "--", "true").wantExit(exitBlocked)
		},
		"a recovery": func(c *cluster) {
			c.powerOff()
			c.vmdrain("recover", "n1", "--powered-off").wantExit(exitOK)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newPair(t, lab.Options{}, fixture.StatefulSet("solo", 1), fixture.Budget("solo"))
			s := sweep{c, c.baseline()}
			s.runWithFault(sweptDrain(), sweptWrite{"patch poddisruptionbudgets solo", 1}, killedAfter)
			if open := c.status().Nodes[0].OpenBudgets; len(open) != 1 {
				t.Fatalf("the open budgets are %v", open)
			}
			next(c)
			c.wantBudgetsAsIn(s.before)
		})
	}
}

func TestStatusListsWhatAKilledRunHasLeft(t *testing.T) {
	t.Parallel()
	for write, left := range map[string]func(report.NodeStatus) []report.Finding{
		"patch pods web-*":         func(n report.NodeStatus) []report.Finding { return n.SurgedPods },
		"create migrationpolicies": func(n report.NodeStatus) []report.Finding { return n.Policies },
	} {
		t.Run(write, func(t *testing.T) {
			s := newTemporarySweep(t)
			s.runWithFault(sweptTemporary(), sweptWrite{write, 1}, killedAfter)
			if found := left(s.status().Nodes[0]); len(found) != 1 {
				t.Errorf("it lists %v", found)
			}
		})
	}
}
