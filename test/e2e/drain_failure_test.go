package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

func TestAGuestLostInPostCopyIsNoSuccess(t *testing.T) {
	c := newPair(t, lab.Options{},
		busyVM("lost").With(knob.PostCopy.To(true).OnGuest, knob.FailedCopies.To(1).OnGuest),
		fixture.Deployment("web", 1))

	drain := c.command("n1", "-o", "json").start()
	drain.awaitStderr("post-copy")
	c.letCopyEnd("lost")

	drain.wait().wantExit(exitIncomplete).wantHeldBy(report.ReasonGuestLost, "lost during its migration").
		wantNoWritesTo("pods/eviction")
	c.vmdrain("n1").wantExit(exitOK)
}

func TestAnOrphanedAttachmentIsNotWaitedFor(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.Deployment("web", 1))
	_, err := c.Kube.StorageV1().VolumeAttachments().Create(t.Context(), &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: "orphan", Finalizers: []string{"example.com/stuck"}},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: "example.com",
			NodeName: "n1",
			Source:   storagev1.VolumeAttachmentSource{PersistentVolumeName: new("deleted")},
		},
	}, metav1.CreateOptions{})
	c.must(err)

	c.vmdrain("n1").wantExit(exitOK).wantOutput("VolumeAttachment orphan")
	c.wantDrainedBut("n1")
}

func TestABudgetThatIsNeverCountedIsClosedAgain(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.Deployment("solo", 1), fixture.Budget("solo"))
	before := c.baseline()
	c.must(c.PauseControllerManager())

	c.vmdrain("n1", "--stall-timeout=2s", "-o", "json").wantExit(exitIncomplete).
		wantHeldBy(report.ReasonBudgetShut, "disruption controller").wantNoWritesTo("pods/eviction")
	c.wantBudgetsAsIn(before)
}

func TestAVolumeThatOnlyThisNodeReachesBlocks(t *testing.T) {
	c := newPair(t, lab.Options{},
		fixture.BoundVolume(fixture.Volume("local",
			fixture.NodeTerm(corev1.LabelHostname, corev1.NodeSelectorOpIn, "n1"))),
		fixture.VM("db", "", fixture.Disk("local")))

	vm := c.vmdrain("n1", "-o", "json").wantRefusal().report().Nodes[0].VMs[0]
	if len(vm.Rejected) != 1 || vm.Rejected[0].Reason != report.ReasonVolumeTopology {
		t.Errorf("got %+v", vm)
	}
}

func TestATSCFrequencyThatNoFreeNodeHasBlocks(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Node("n1", fixture.TSC(2419200000, false)), fixture.Node("n2", fixture.TSC(2592000000, false)))
	c.addOn("n1", fixture.VM("windows", "", fixture.Reenlightened(0)))

	c.vmdrain("n1").wantRefusal().wantOutput("needs TSC 2419.2 MHz; n2 has 2592 MHz and cannot scale")
}
