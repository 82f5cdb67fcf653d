package e2e

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/virt"
)

func TestSeveralNodesGoThroughEachPhaseTogether(t *testing.T) {
	t.Parallel()
	for _, cordon := range []string{"first", "after-migration"} {
		t.Run(cordon, func(t *testing.T) {
			c := newCluster(t, lab.Options{})
			c.add(fixture.Nodes("n1", "n2", "n3"))
			c.addOn("n1", fixture.VM("first", ""), unmovableVM("rebooted"), fixture.Deployment("web", 1))
			c.addOn("n2", fixture.VM("second", "", knob.CopyTime.To(time.Second).OnGuest))
			// The scheduler would rather have n2 than a node as full as this.
			c.addOn("n3", fixture.VM("ballast", "", fixture.Memory("128Gi")))
			c.Ledger.Clear()

			r := c.vmdrain("n1", "n2", "--unmovable=restart", "--cordon="+cordon).wantExit(exitOK)

			c.wantHosted("n3", "ballast", "first", "rebooted", "second")
			moves := c.Ledger.Moves()
			shutdowns := c.Ledger.Shutdowns()
			wantNoDiff(t, "the moves", moves.VMs(), []string{"first", "second"})
			wantNoDiff(t, "the shutdowns", shutdowns.VMs(), []string{"rebooted"})
			if t.Failed() {
				return
			}
			if shutdowns[0].Time.Before(moves[1].Time) {
				t.Error("a VM went down before the other node's had migrated")
			}
			evictions := r.writes("pods/eviction")
			if len(evictions) != 1 || evictions[0].Time.Before(shutdowns[0].Time) {
				t.Errorf("got the evictions %+v, want one, after every VM", evictions)
			}
		})
	}
}

func TestSeveralNodesMigrateAtOnce(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2", "n3"))
	c.addOn("n1", busyVM("a"), busyVM("b"))
	c.addOn("n2", busyVM("c"), busyVM("d"))

	drain := c.command("n1", "n2").start()
	c.awaitCopies(4)
	for _, name := range []string{"a", "b", "c", "d"} {
		c.letCopyEnd(name)
	}
	drain.wait().wantExit(exitOK)
	c.wantHosted("n3", "a", "b", "c", "d")
	c.wantDowntime()
}

func TestAVMThatATaintThreatensGoesFirstOnAnyNode(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2", "n3"))
	c.addOn("n1", fixture.VM("large", "", fixture.Memory("16Gi")))
	c.addOn("n2", fixture.VM("small", "", fixture.Spec(func(spec *virtv1.VirtualMachineInstanceSpec) {
		spec.Tolerations = []corev1.Toleration{
			{
				Key:               "going",
				Operator:          corev1.TolerationOpExists,
				Effect:            corev1.TaintEffectNoExecute,
				TolerationSeconds: new(int64(600)),
			},
		}
	})))
	c.kubectl("taint", "node", "n2", "going:NoExecute")

	c.vmdrain("n1", "n2", "--parallel=1").wantExit(exitOK)
	if moves := c.Ledger.Moves(); len(moves) != 2 || moves[0].VM != "small" {
		t.Errorf("got the moves %v", moves)
	}
}

func TestSeveralNodesGoThroughEachWaveTogether(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2", "n3"))
	c.addOn("n1", fixture.Deployment("operator", 1, fixture.InNamespace(virt.Namespace)), fixture.Deployment("web", 1))
	c.addOn("n2", fixture.Deployment("ceph", 1, fixture.InNamespace("rook-ceph")), fixture.Deployment("shop", 1))

	var order []string
	for _, eviction := range c.vmdrain("n1", "n2").wantExit(exitOK).writes("pods/eviction") {
		order = append(order, appOf(eviction.Name))
	}
	wantNoDiff(t, "the order of eviction", order, []string{"web", "shop", "ceph", "operator"})
}

func TestEveryNodeOfAnUnfinishedDrainHasItsEvents(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2", "n3", "n4"))
	c.addOn("n2", fixture.VM("broken", "", knob.FailedCopies.To(99).OnGuest))

	c.vmdrain("n1", "n2", "n3", "--retries=0").wantExit(exitIncomplete)
	for _, node := range []string{"n1", "n2", "n3"} {
		var reasons []string
		for _, event := range c.eventsOf(node) {
			if strings.HasPrefix(event.Reason, "Drain") {
				reasons = append(reasons, event.Reason)
			}
		}
		wantNoDiff(t, "the Events of "+node, reasons, []string{"DrainStarted", "DrainIncomplete"})
	}
}

func TestAKilledRunsLocksAreWaitedForTogether(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2", "n3"))
	c.addOn("n1", busyVM("a"))
	killed := c.command("n1", "n2").start()
	c.awaitCopies(1)
	killed.kill()
	killed.wait()
	c.letCopyEnd("a")
	c.kubectl("patch", "lease", "vmdrain-n1", "-n", corev1.NamespaceNodeLease, "--type=merge", "-p",
		`{"spec":{"leaseDurationSeconds":3600}}`)

	drain := c.command("n1", "n2").start()
	drain.awaitStderr("node n1: locked by")
	drain.awaitStderr("node n2: locked by")
	c.kubectl("delete", "lease", "vmdrain-n1", "vmdrain-n2", "-n", corev1.NamespaceNodeLease, "--wait=false")
	drain.wait().wantExit(exitOK)
}

func TestRestoreOfSeveralNodesDoesNotWaitBehindOurOwnCordon(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Node("cp", fixture.WithoutKubeVirt()), fixture.KubeVirtComponents())
	c.add(fixture.Node("n1", fixture.Taint("guests", "only", corev1.TaintEffectNoSchedule)))
	c.add(stoppedByDrain("a").With(fixture.Spec(func(spec *virtv1.VirtualMachineInstanceSpec) {
		spec.Tolerations = []corev1.Toleration{{Key: "guests", Operator: corev1.TolerationOpExists}}
	})))

	c.vmdrain("n1", "cp").wantExit(exitOK)
	c.vmdrain("restore", "n1", "cp", "--stall-timeout=20s").wantExit(exitOK)
	c.wantHosted("n1", "a")
}
