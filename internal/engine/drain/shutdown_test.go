package drain_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestRestartsWaitForTheirNamespaceAndForLowerRanks(t *testing.T) {
	enginetest.With(t, enginetest.Objects(
		enginetest.Restarted("dc1", "n1", enginetest.In("ad")), enginetest.Restarted("dc2", "n1", enginetest.In("ad")),
		enginetest.Restarted("dns", "n1", enginetest.In("net")),
		enginetest.Restarted("app", "n1", enginetest.In("shop"), enginetest.Ranked("1")),
		enginetest.Stopped("toy", "n1"),
	), func(c *enginetest.Cluster) {
		c.BootTimes = map[string]time.Duration{
			"dc1": time.Minute,
			"dc2": 2 * time.Minute,
			"dns": time.Minute,
			"app": time.Minute,
		}
		c.MustDrain("n1")
		// The first is the trial, and after it the namespaces go side by side.
		c.WantMinutes("restart dc1 0, restart dns 1, restart dc2 1, restart app 3, halt toy 4", "restart", "halt")
	})
}

func ofReplicaSet(name, node string) *fixture.Guest {
	g := enginetest.Restarted(name, node).Bare()
	set := fixture.Meta("VirtualMachineInstanceReplicaSet", fixture.Namespace, "dns")
	g.VMI.OwnerReferences = fixture.Controller(virtv1.GroupVersion.String(), "VirtualMachineInstanceReplicaSet", &set)
	return g
}

func TestAVMThatWasReadyAndIsNoLongerSparesTheRest(t *testing.T) {
	enginetest.With(t,
		enginetest.Objects(enginetest.Restarted("a", "n1", enginetest.In("red")),
			enginetest.Restarted("b", "n1", enginetest.In("white"))), func(c *enginetest.Cluster) {
			c.BootTimes = map[string]time.Duration{"a": 24 * time.Hour}
			for range 2 {
				if _, err := c.Drain(c.Context(), "n1"); !strings.Contains(fmt.Sprint(err),
					string(report.ReasonRestartFailed)) {
					c.Errorf("got %v", err)
				}
			}
			c.WantWrites("restart a", "restart")

			// That is the way out that the remedy offers.
			accepted := c.Snapshot().VMs.Get("red", "a").DeepCopy()
			undo.Drop(accepted)
			c.Put(accepted)
			c.MustDrain("n1")
			c.WantWrites("restart a, restart b", "restart")
		})
}

func TestNoVMIsRestartedWhileAnotherFailsToBoot(t *testing.T) {
	guests := enginetest.Objects(enginetest.Restarted("a", "n1", enginetest.In("red")),
		enginetest.Restarted("b", "n1", enginetest.In("red")),
		enginetest.Restarted("c", "n1", enginetest.In("white")),
		enginetest.Restarted("d", "n1", enginetest.In("white")))
	enginetest.With(t, guests, func(c *enginetest.Cluster) {
		c.BootTimes = map[string]time.Duration{"b": 24 * time.Hour, "c": 2 * time.Minute}
		time.AfterFunc(time.Minute, func() {
			failing := c.Snapshot().VMIs.Get("red", "b").DeepCopy()
			failing.Status.Phase = virtv1.Failed
			c.Put(failing)
		})
		if _, err := c.Drain(c.Context(), "n1"); err == nil {
			c.Error("the drain succeeds")
		}
		c.WantWrites("restart a, restart c, restart b", "restart")
	})
}

func TestNoVMIsRestartedOnceAnotherIsOverdue(t *testing.T) {
	guests := enginetest.Objects(enginetest.Restarted("a", "n1", enginetest.In("red")),
		enginetest.Restarted("b", "n1", enginetest.In("red")))
	for _, name := range []string{"c", "d", "e"} {
		guests = append(guests, enginetest.Restarted(name, "n1", enginetest.In("white")))
	}
	enginetest.With(t, guests, func(c *enginetest.Cluster) {
		c.Options.StallTimeout = 5 * time.Minute
		c.BootTimes = map[string]time.Duration{"b": 24 * time.Hour, "c": 4 * time.Minute, "d": 4 * time.Minute}
		if _, err := c.Drain(c.Context(), "n1"); err == nil {
			c.Error("the drain succeeds")
		}
		c.WantWrites("restart a, restart c, restart b, restart d", "restart")
	})
}

func TestAStrayRecordKeepsNoVMFromGoingDown(t *testing.T) {
	const forged = `{"version":3,"node":"n1","intent":"stop","vmi":"x",` +
		`"strategy":{"original":{"runStrategy":"Manual"},"ours":{"runStrategy":"Halted"}}}`
	for _, record := range []string{"x", `{"version":99,"node":"n1"}`, forged} {
		guests := []*fixture.Guest{
			enginetest.Restarted("a", "n1"), enginetest.Stopped("b", "n1"), fixture.VM("c", "n1"),
		}
		for _, g := range guests {
			metav1.SetMetaDataAnnotation(&g.VM.ObjectMeta, undo.Annotation, record)
		}
		enginetest.With(t, enginetest.Objects(guests[0], guests[1], guests[2]), func(c *enginetest.Cluster) {
			c.MustDrain("n1")
			if _, err := c.Restore("n1"); err != nil {
				c.Errorf("%s: got %v", record, err)
			}
			c.WantWrites("restart a, halt b, resume b", "restart", "halt", "resume")
		})
	}
}

func TestALaterRunWaitsForTheReplacementOfAReplica(t *testing.T) {
	first := ofReplicaSet("a", "n1")
	second := ofReplicaSet("b", "n1")
	enginetest.With(t, enginetest.Objects(first, second), func(c *enginetest.Cluster) {
		c.Options.Timeout = time.Minute
		wantToWait := func(deleted string) {
			c.Helper()
			if _, err := c.Drain(c.Context(), "n1"); !errors.Is(err, reconcile.TimeoutError(time.Minute)) {
				c.Errorf("got %v", err)
			}
			c.WantWrites(deleted, "delete")
		}
		wantToWait("delete virt-launcher-a")
		c.Delete(first.VMI)
		wantToWait("delete virt-launcher-a")
		c.Put(ofReplicaSet("c", fake.Spare).With(enginetest.Unready))
		wantToWait("delete virt-launcher-a")

		c.Put(ofReplicaSet("c", fake.Spare))
		wantToWait("delete virt-launcher-a, delete virt-launcher-b")
		c.Delete(second.VMI)
		c.Put(ofReplicaSet("d", fake.Spare))
		c.MustDrain("n1")
	})
}
