package e2e

import (
	"maps"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/migrate"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

func TestRestoreBringsVMsBackHome(t *testing.T) {
	f := newFleet(t, 2, 1, 0)
	f.vmdrain("n1").wantExit(exitOK)
	f.vmdrain("restore", "n1", "--bring-back", "-o", "json").wantExit(exitOK)

	if on := f.running(); on["n1-vm0"] != "n1" || on["n1-vm1"] != "n1" || on["n2-vm0"] != "n2" {
		t.Errorf("the VMs run on %v", on)
	}
	f.vmdrain("restore", "n1", "--bring-back").wantExit(exitOK)
	f.wantRolled(4)
}

func TestVMsComeHomeOnceTheNodeCanTakeThem(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.VM("a", ""))
	c.kubectl("cordon", "n1")
	c.vmdrain("n1").wantExit(exitOK)

	c.vmdrain("restore", "n1", "--bring-back", "-o", "json").wantExit(exitUnrestored).
		wantCause("n1", report.ReasonForeignCordon).wantOutput("restore n1 --bring-back --uncordon")

	c.kubectl("label", "node", "n1", "--overwrite", "kubevirt.io/schedulable=false")
	restore := c.command("restore", "n1", "--bring-back", "--uncordon").start()
	restore.awaitStderr("its virt-handler to be Ready")
	c.kubectl("label", "node", "n1", "--overwrite", "kubevirt.io/schedulable=true")
	restore.wait().wantExit(exitOK)
	c.wantHosted("n1", "a")
}

func TestAGuestLostOnTheWayHomeIsNoSuccess(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.VM("lost", ""))
	c.vmdrain("n1").wantExit(exitOK)
	for _, setting := range []knob.Setting{
		knob.CopyTime.To(time.Hour), knob.PostCopy.To(true), knob.FailedCopies.To(99),
	} {
		c.setGuestKnob("lost", setting)
	}

	restore := c.command("restore", "n1", "--bring-back", "-o", "json").start()
	restore.awaitStderr("post-copy")
	c.letCopyEnd("lost")
	restore.wait().wantExit(exitIncomplete).wantHeldBy(report.ReasonGuestLost, "lost during its migration")
}

func TestVMsComeHomeAfterAPlainRestoreUnlessTheyHaveMoved(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.VM("stayed", ""), fixture.VM("moved", ""),
		fixture.VM("rebooted", "", fixture.Eviction(virtv1.EvictionStrategyNone)))
	annotations := c.node("n1").Annotations
	for range 2 { // A second maintenance does not lose the first one's list.
		c.vmdrain("n1").wantExit(exitOK)
		c.vmdrain("restore", "n1").wantExit(exitOK)
	}
	c.wantStates("")
	c.add(fixture.Node("n3"))
	_, err := migrate.Run(t.Context(), c.Tester().Config(),
		[]migrate.Move{
			{Namespace: "default", Name: "moved", NodeSelector: map[string]string{corev1.LabelHostname: "n3"}},
		}, migrate.Options{})
	c.must(err)

	c.vmdrain("restore", "n1", "--bring-back", "--dry-run").wantExit(exitOK).wantOutput("default/stayed")
	c.vmdrain("restore", "n1", "--bring-back").wantExit(exitOK)
	c.wantHosted("n1", "rebooted", "stayed")
	c.wantHosted("n3", "moved")
	wantNoDiff(t, "the node's annotations", slices.Sorted(maps.Keys(c.node("n1").Annotations)),
		slices.Sorted(maps.Keys(annotations)))
}
