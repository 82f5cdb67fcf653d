package e2e

import (
	"os"
	"slices"
	"testing"
	"time"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
)

// vmOfOrder begins a VM that has a vmdrain.io/order.
func vmOfOrder(name, order string, options ...fixture.GuestOption) *fixture.Guest {
	return fixture.VM(name, "", fixture.Annotated("vmdrain.io/order", order)).With(options...)
}

// wantSequence checks in which order something has happened to the guests.
func (c *cluster) wantSequence(kind ledger.Kind, names ...string) {
	c.t.Helper()
	var got []string
	for _, entry := range c.Ledger.Of(kind) {
		got = append(got, entry.VM)
	}
	wantNoDiff(c.t, "the order of each "+string(kind), got, names)
}

func TestAPowerCutAndTheWayBack(t *testing.T) {
	c := newCluster(t, lab.Options{})
	for _, name := range []string{"n1", "n2", "n3"} {
		c.add(fixture.Node(name, fixture.ControlPlane()))
	}
	slowToDetach := fixture.Volume("data")
	knob.DetachTime.To(time.Second).Apply(&slowToDetach.ObjectMeta)
	c.add(fixture.KubeVirtComponents(), fixture.BoundVolume(slowToDetach), fixture.BoundVolume(fixture.Volume("tsdb")))
	c.addOn("n1", vmOfOrder("db", "2", fixture.Disk("data"), fixture.LikePod(fixture.Labels("app", "db"))).
		RunStrategy(virtv1.RunStrategyManual), fixture.Budget("db"))
	c.addOn("n2", vmOfOrder("app", "3", knob.ShutdownTime.To(time.Second).OnGuest).
		RunStrategy(virtv1.RunStrategyRerunOnFailure))
	c.addOn("n3", vmOfOrder("dns", "1").Running(true), fixture.StatefulSet("metrics", 1, fixture.Mounts("tsdb")))
	c.add(fixture.VM("retired", "").RunStrategy(virtv1.RunStrategyHalted))
	before := c.baseline()
	operator := c.asShippedAccount()

	plan := operator.vmdrain("shutdown").wantExit(exitBlocked).wantOutput("context lab", "default/db", "1m30s")
	wantNoDiff(t, "the writes of a run without consent", len(plan.writes()), 0)

	down := operator.vmdrain("shutdown", "--unmovable=stop", "-o", "json").wantExit(exitOK).wantNothingForbidden().
		wantNoWritesTo("pods", "pods/eviction", "poddisruptionbudgets", "virtualmachineinstancemigrations")
	c.wantSequence(ledger.Shutdown, "app", "db", "dns")
	attached := c.kubectl("get", "volumeattachments", "-o", "jsonpath={.items[*].spec.source.persistentVolumeName}")
	wantNoDiff(t, "the volumes that are attached", attached, "tsdb")
	wantNoDiff(t, "the volume that is named", down.report().Nodes[2].Attached[0].Name, "tsdb")
	c.vmdrain("status", "-o", "json").wantExit(exitOK).wantOutput(`"state": "stopped"`)

	c.must(c.PowerOff())
	restore := operator.command("restore", "--all", "-o", "json").start()
	restore.awaitStderr("cannot reach the API server")
	c.must(c.PowerOn(t.Context()))
	// The pods of virt-api still look Ready, as they do until a kubelet reports again.
	restore.awaitStderr("failed calling webhook")
	for _, name := range []string{"n1", "n2", "n3"} {
		wantNoDiff(t, "the cordon of "+name+" while KubeVirt is down", c.node(name).Spec.Unschedulable, false)
	}
	c.must(c.StartNodes(t.Context()))
	restore.wait().wantExit(exitOK)
	c.wantSequence(ledger.Boot, "dns", "db", "app")
	c.wantDowntime("app", "db", "dns")
	c.wantBaseline(before)
}

// lastNodeGuard refuses the cordon of n2, as Harvester does that of its last schedulable node.
const lastNodeGuard = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: last-node}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}]
  validations:
    - expression: "object.metadata.name != 'n2' || !object.spec.?unschedulable.orValue(false)"
      message: one node has to stay schedulable
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: last-node}
spec: {policyName: last-node, validationActions: [Deny]}
`

func TestAShutdownOutlastsARefusedCordonAndADeafGuest(t *testing.T) {
	deaf := fixture.VM("deaf", "", fixture.GracePeriod(2), knob.ShutdownTime.To(time.Hour).OnGuest)
	c := newPair(t, lab.Options{}, deaf)
	c.addOn("n2", fixture.VM("last", ""))
	c.apply(lastNodeGuard)
	c.eventually("the cordon is refused", func() bool {
		cordon := c.plainKubectl("patch", "node", "n2", "-p", `{"spec":{"unschedulable":true}}`, "--dry-run=server")
		return cordon.start().wait().code != 0
	})
	before := c.baseline()

	withoutCertificate, _ := c.proxied()
	withoutCertificate.vmdrain("shutdown", "--stop-vm=*/*").wantExit(exitOK).
		wantOutput("one node has to stay schedulable", "killed at the end of its grace period", "no client certificate")
	wantNoDiff(t, "the VMs that run", len(c.running()), 0)

	c.vmdrain("restore", "--all").wantExit(exitOK)
	c.wantBaseline(before)
	c.wantGuests(ledger.Boot, "deaf", "last")
}

func TestAShutdownLeavesALockedNodeToItsRun(t *testing.T) {
	c := newPair(t, lab.Options{}, busyVM("busy"))
	c.add(fixture.Node("n3"))
	c.addOn("n3", fixture.VM("web", ""))
	c.Ledger.Clear()
	drain := c.command("n1", "--target-selector=kubernetes.io/hostname=n2").start()
	c.awaitCopies(1)

	// Both have to see the drain renew its lock, so they wait for that together.
	refused := c.command("shutdown", "n1", "--unmovable=stop").start()
	skipping := c.command("shutdown", "n1", "n3", "--unmovable=stop", "--skip-blocked", "-o", "json").start()
	refused.wait().wantExit(exitIncomplete).wantOutput("locked by another run", "--skip-blocked")
	skipping.wait().wantExit(exitIncomplete).wantCause("n1", report.ReasonLocked)
	c.wantDowntime("web")

	drain.signal(os.Interrupt)
	drain.wait().wantExit(exitIncomplete)
	nodes := c.vmdrain("restore", "--all", "-o", "json").wantExit(exitOK).report().Nodes
	leftOut := slices.IndexFunc(nodes, func(n report.Node) bool { return n.Result == report.LeftOut })
	if leftOut < 0 || nodes[leftOut].Name != "n1" || !c.node("n1").Spec.Unschedulable {
		t.Errorf("n1 was being drained before the shutdown, and is not left out: %+v", nodes)
	}
	c.wantGuests(ledger.Boot, "web")
}
