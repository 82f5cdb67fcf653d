package engine

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func unready(vmi *cluster.VMI) {
	cluster.TrueCondition(vmi, virtv1.VirtualMachineInstanceReady).Status = corev1.ConditionFalse
}

func TestAVMThatWasReadyAndIsNoLongerSparesTheRest(t *testing.T) {
	withCluster(t, objects(restarted("a", "n1", in("red")), restarted("b", "n1", in("white"))), func(c *fakeCluster) {
		c.BootTimes = map[string]time.Duration{"a": 24 * time.Hour}
		for range 2 {
			if _, err := c.drain(c.Context(), "n1"); !strings.Contains(fmt.Sprint(err),
				string(report.ReasonRestartFailed)) {
				c.Errorf("got %v", err)
			}
		}
		c.wantStory("restart a", "restart")

		// That is the way out that the remedy offers.
		accepted := c.Snapshot().VMs.Get("red", "a").DeepCopy()
		undo.Drop(accepted)
		c.Put(accepted)
		c.mustDrain("n1")
		c.wantStory("restart a, restart b", "restart")
	})
}

func TestNoVMIsRestartedWhileAnotherFailsToBoot(t *testing.T) {
	guests := objects(restarted("a", "n1", in("red")), restarted("b", "n1", in("red")),
		restarted("c", "n1", in("white")), restarted("d", "n1", in("white")))
	withCluster(t, guests, func(c *fakeCluster) {
		c.BootTimes = map[string]time.Duration{"b": 24 * time.Hour, "c": 2 * time.Minute}
		time.AfterFunc(time.Minute, func() {
			failing := c.Snapshot().VMIs.Get("red", "b").DeepCopy()
			failing.Status.Phase = virtv1.Failed
			c.Put(failing)
		})
		if _, err := c.drain(c.Context(), "n1"); err == nil {
			c.Error("the drain succeeds")
		}
		c.wantStory("restart a, restart c, restart b", "restart")
	})
}

func TestNoVMIsRestartedOnceAnotherIsOverdue(t *testing.T) {
	guests := objects(restarted("a", "n1", in("red")), restarted("b", "n1", in("red")))
	for _, name := range []string{"c", "d", "e"} {
		guests = append(guests, restarted(name, "n1", in("white")))
	}
	withCluster(t, guests, func(c *fakeCluster) {
		c.options.StallTimeout = 5 * time.Minute
		c.BootTimes = map[string]time.Duration{"b": 24 * time.Hour, "c": 4 * time.Minute, "d": 4 * time.Minute}
		if _, err := c.drain(c.Context(), "n1"); err == nil {
			c.Error("the drain succeeds")
		}
		c.wantStory("restart a, restart c, restart b, restart d", "restart")
	})
}

func TestAStrayRecordKeepsNoVMFromGoingDown(t *testing.T) {
	const forged = `{"version":3,"node":"n1","intent":"stop","vmi":"x","strategy":{"original":{"runStrategy":"Manual"},"ours":{"runStrategy":"Halted"}}}`
	for _, record := range []string{"x", `{"version":99,"node":"n1"}`, forged} {
		guests := []*fixture.Guest{restarted("a", "n1"), stopped("b", "n1"), fixture.VM("c", "n1")}
		for _, g := range guests {
			metav1.SetMetaDataAnnotation(&g.VM.ObjectMeta, undo.Annotation, record)
		}
		withCluster(t, objects(guests[0], guests[1], guests[2]), func(c *fakeCluster) {
			c.mustDrain("n1")
			if _, err := c.restore("n1"); err != nil {
				c.Errorf("%s: got %v", record, err)
			}
			c.wantStory("restart a, halt b, resume b", "restart", "halt", "resume")
		})
	}
}

func TestARollRestartsNoVMAfterAFailedNodeHasLostOne(t *testing.T) {
	lost := fixture.VM("lost", "n3").VM
	undo.MarkRestart(lost, "n3", "gone", true)
	withCluster(t,
		objects(lost, fixture.Node("n3", fixture.Cordoned(), fixture.OnRecord("lost")), restarted("next", "n1")),
		func(c *fakeCluster) {
			d := c.worker().newDrain([]string{"n1"})
			d.hints.Failed = []string{"n3"}
			if vm := d.plan(c.Snapshot())[0].VMs[0]; vm.Action != report.VMBlocked ||
				vm.Reason != report.ReasonRestartFailed {
				c.Errorf("got %+v", vm.VM)
			}
		})
}

func ofReplicaSet(name, node string) *fixture.Guest {
	g := restarted(name, node).Bare()
	set := fixture.Meta("VirtualMachineInstanceReplicaSet", fixture.Namespace, "dns")
	g.VMI.OwnerReferences = fixture.Controller(virtv1.GroupVersion.String(), "VirtualMachineInstanceReplicaSet", &set)
	return g
}

func TestALaterRunWaitsForTheReplacementOfAReplica(t *testing.T) {
	first := ofReplicaSet("a", "n1")
	second := ofReplicaSet("b", "n1")
	withCluster(t, objects(first, second), func(c *fakeCluster) {
		c.options.Timeout = time.Minute
		wantToWait := func(deleted string) {
			c.Helper()
			if _, err := c.drain(c.Context(), "n1"); !errors.Is(err, reconcile.TimeoutError(time.Minute)) {
				c.Errorf("got %v", err)
			}
			c.wantStory(deleted, "delete")
		}
		wantToWait("delete virt-launcher-a")
		c.Delete(first.VMI)
		wantToWait("delete virt-launcher-a")
		c.Put(ofReplicaSet("c", fake.Spare).With(unready))
		wantToWait("delete virt-launcher-a")

		c.Put(ofReplicaSet("c", fake.Spare))
		wantToWait("delete virt-launcher-a, delete virt-launcher-b")
		c.Delete(second.VMI)
		c.Put(ofReplicaSet("d", fake.Spare))
		c.mustDrain("n1")
	})
}
