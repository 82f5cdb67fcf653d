package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
)

// newSmallNodes returns a cluster of the nodes n1, n2 and so on, with 16 GiB and one VM each.
func newSmallNodes(t *testing.T, guests ...*fixture.Guest) *cluster {
	t.Helper()
	c := newCluster(t, lab.Options{})
	for i, guest := range guests {
		node := fmt.Sprint("n", i+1)
		c.add(fixture.Node(node, fixture.Allocatable(corev1.ResourceMemory, "16Gi")))
		c.addOn(node, guest)
	}
	return c
}

func smallVM(name string) *fixture.Guest { return fixture.VM(name, "", fixture.Memory("6Gi")) }

// newRoomInPieces returns a cluster in which the VM of n1 fits elsewhere only once one of the other two has moved.
// The planner's first choice is small2.
func newRoomInPieces(t *testing.T) *cluster {
	t.Helper()
	return newSmallNodes(t, fixture.VM("big", "", fixture.Memory("12Gi")),
		smallVM("small2").RunStrategy(virtv1.RunStrategyManual), smallVM("small3"))
}

func (r *result) wantRoomMade(name, from, to string) *result {
	r.t.Helper()
	want := []report.Move{{Namespace: fixture.Namespace, Name: name, From: from, To: to}}
	wantNoDiff(r.t, "the moves that make room", r.report().Nodes[0].MakeRoom, want)
	return r
}

func (c *cluster) wantEachVMHome() {
	c.t.Helper()
	wantNoDiff(c.t, "the VMs' nodes", c.running(), map[string]string{"big": "n1", "small2": "n2", "small3": "n3"})
}

func TestMakeRoomAndBringBack(t *testing.T) {
	c := newRoomInPieces(t)
	before := c.baseline()
	c.setGuestKnob("small2", knob.LauncherLingers.To(2*time.Second))

	c.vmdrain("n1", "-o", "json").wantRefusal().wantOutput("--make-room")
	c.vmdrain("n1", "--make-room", "--dry-run=server", "-o", "json").wantExit(exitOK).
		wantRoomMade("small2", "n2", "n3")
	drained := c.vmdrain("n1", "--make-room", "--unmovable=stop", "-o", "json").wantExit(exitOK).
		wantRoomMade("small2", "n2", "n3")
	if strings.Contains(drained.stderr, "cannot be scheduled") {
		t.Error("big did not wait for its room")
	}
	c.wantGuests(ledger.Copy, "big", "small2")

	c.vmdrain("restore", "n1").wantExit(exitOK)
	c.vmdrain("restore", "n1", "--bring-back").wantExit(exitOK).wantOutput("migrated home to n2 from n3")
	c.wantEachVMHome()
	c.wantDowntime()
	c.wantBaseline(before)
}

func TestAnotherVMMakesRoomIfAMoveFails(t *testing.T) {
	c := newRoomInPieces(t)
	c.setGuestKnob("small2", knob.FailedCopies.To(99))
	c.setGuestKnob("small3", knob.FailedCopies.To(1))

	flags := []string{"n1", "--make-room", "--unmovable=stop", "--retries=0", "-o", "json"}
	c.vmdrain(flags...).wantExit(exitIncomplete).
		wantHeldBy(report.ReasonNoTargetNode, "have failed to migrate").wantOutput("small3 could not be moved")
	c.wantEachVMHome()

	c.vmdrain(flags...).wantExit(exitOK).wantRoomMade("small3", "n3", "n2")
	c.wantHosted("n3", "big")
	c.wantDowntime()
}

func TestAGuestLostInMakingRoomIsStartedAgain(t *testing.T) {
	c := newRoomInPieces(t)
	c.setGuestKnob("small2", knob.CrashOnArrival.To(true))

	c.vmdrain("n1", "--make-room", "-o", "json").wantExit(exitIncomplete).
		wantHeldBy(report.ReasonGuestLost, "it has booted again")
	if c.running()["small2"] == "" {
		t.Error("small2 is off")
	}
}

func TestRollMakesRoomAndBringsEveryVMHome(t *testing.T) {
	f := fleetOf(newRoomInPieces(t)).over("n1")
	flags := []string{"--id=room", "--make-room", "--bring-back", "--no-reboot"}

	planned := f.roll("true", append(flags, "--dry-run")...).start().wait().wantExit(exitOK)
	done := f.roll("true", flags...).start().wait().wantExit(exitOK).wantRoomMade("small2", "n2", "n3")
	wantNoDiff(t, "the VMs that are brought back", done.report().BringBack, planned.report().BringBack)
	f.wantEachVMHome()
	f.wantRolled(4)
	f.roll("true", flags...).start().wait().wantExit(exitOK).wantRoomMade("small2", "n2", "n3")
}

func TestAssistMakesRoom(t *testing.T) {
	c := newRoomInPieces(t)
	assist := c.assist("--on-cordon", "--make-room")
	c.kubectl("cordon", "n1")
	assist.awaitStderr("default/big: migrated from n1 to n2")
	assist.stop()
	c.wantHosted("n3", "small2", "small3")
	c.wantDowntime()
}

func TestDrainAndRollKeepAFailoverMargin(t *testing.T) {
	f := fleetOf(newSmallNodes(t, smallVM("a"), smallVM("b"), smallVM("c")))
	f.vmdrain("n1", "--failover=1", "-o", "json").wantRefusal().wantCause("n1", report.ReasonFailover)
	f.vmdrain("n1", "n2", "--failover=2").wantExit(exitError).wantOutput("the cluster has 1 other node")

	f.add(fixture.Node("n4", fixture.Allocatable(corev1.ResourceMemory, "16Gi")))
	rolled := f.roll("true", "--failover=1", "--max-unavailable=2", "--no-reboot").start().wait().wantExit(exitOK)
	if peak := rolled.report().Schedule.Peak; peak != 1 {
		t.Errorf("%d nodes are out at once", peak)
	}
	for _, n := range rolled.report().Nodes {
		if n.Failover == nil || !n.Failover.Holds {
			t.Errorf("the margin of %s is %+v", n.Name, n.Failover)
		}
	}
}
