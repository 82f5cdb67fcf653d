package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
)

func manualVM(name string, options ...fixture.GuestOption) *fixture.Guest {
	return fixture.VM(name, "", options...).RunStrategy(virtv1.RunStrategyManual)
}

// powerOff waits until n1 is not Ready.
func (c *cluster) powerOff() {
	c.t.Helper()
	c.must(c.SetNodeKnob(c.t.Context(), "n1", knob.Dead.To(true)))
	c.eventually("n1 is unreachable", func() bool { return c.hasTaint(corev1.TaintNodeUnreachable) })
}

// loseContact makes n1 unreachable, and returns once the API server would stamp a sign of life as later than that.
func (c *cluster) loseContact() {
	c.t.Helper()
	c.must(c.SetNodeKnob(c.t.Context(), "n1", knob.Dead.To(false)))
	c.eventually("n1 is back", func() bool { return !c.hasTaint(corev1.TaintNodeUnreachable) })
	c.powerOff()
	lost := time.Now().Unix()
	c.eventually("the next second has begun", func() bool { return time.Now().Unix() > lost })
}

func (c *cluster) powerOn() {
	c.t.Helper()
	c.kubectl("annotate", "node", "n1", "--overwrite", string(knob.Dead)+"=false", string(knob.Reboot)+"=100ms")
}

func (c *cluster) hasTaint(key string) bool {
	return slices.ContainsFunc(c.node("n1").Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

func renewLease(at time.Time) []string {
	return []string{
		"patch", "lease", "n1", "-n", corev1.NamespaceNodeLease, "--type=merge", "-p",
		fmt.Sprintf(`{"spec":{"renewTime":%q}}`, at.UTC().Format(metav1.RFC3339Micro)),
	}
}

func heartbeat(at time.Time) []string {
	return []string{
		"annotate", "node", "n1", "--overwrite", virtv1.VirtHandlerHeartbeat + "=" + at.UTC().Format(time.RFC3339),
	}
}

func TestRecoverStartsEveryVMThatCanRun(t *testing.T) {
	order := func(n string) fixture.GuestOption { return fixture.Annotated("vmdrain.io/order", n) }
	c := newPair(t, lab.Options{}, fixture.VM("always", "", order("1")), fixture.VM("running", "").Running(true),
		fixture.VM("rerun", "").RunStrategy(virtv1.RunStrategyRerunOnFailure),
		fixture.VM("halted", "").RunStrategy(virtv1.RunStrategyHalted),
		manualVM("a-last", order("3")), manualVM("b-second", order("2")), manualVM("off"))
	c.must(c.Virt.VirtualMachines(metav1.NamespaceDefault).Stop(t.Context(), "off", &virtv1.StopOptions{}))
	c.must(c.Settle(t.Context()))
	before := c.baseline()
	account := c.asAccountWith("testdata/released-rbac.yaml")
	c.powerOff()

	account.vmdrain("recover", "n1").wantExit(exitBlocked).wantNoWritesTo().
		wantOutput("recover n1 --powered-off", "a-last", "to n2")
	account.vmdrain("recover", "n1", "--fence=false", "--dry-run", "-o", "html").wantExit(exitOK).wantNoWritesTo().
		wantOutput("can be started elsewhere")
	account.vmdrain("recover", "n1", "--powered-off", "-o", "json").wantExit(exitOK).wantNoWritesTo("pods").
		wantOutput(`"result": "recovered"`)
	c.wantHosted("n2", "always", "running", "rerun", "a-last", "b-second")
	var booted []string
	for _, boot := range c.Ledger.Boots() {
		booted = append(booted, boot.VM)
	}
	wantNoDiff(t, "the order", slices.DeleteFunc(booted, func(vm string) bool { return strings.HasPrefix(vm, "r") }),
		[]string{"always", "b-second", "a-last"})
	account.vmdrain("recover", "n1", "--powered-off").wantExit(exitOK)
	account.vmdrain("status").wantOutput("drained", "fenced")

	// The taint stays while the node is down, and if it comes back without having been off.
	account.vmdrain("restore", "n1", "--stall-timeout=1s", "-o", "json").wantExit(exitIncomplete).
		wantHeldBy(report.ReasonFenced, "new boot ID")
	c.must(c.SetNodeKnob(t.Context(), "n1", knob.Dead.To(false)))
	c.eventually("n1 is back", func() bool { return !c.hasTaint(corev1.TaintNodeUnreachable) })
	account.vmdrain("restore", "n1", "--uncordon", "--stall-timeout=1s").wantExit(exitIncomplete).
		wantOutput("has not rebooted")
	if !c.hasTaint(corev1.TaintNodeOutOfService) {
		t.Fatal("the taint is gone")
	}
	restore := account.command("restore", "n1").start()
	restore.awaitStderr("has not rebooted")
	c.powerOn()
	restore.wait().wantExit(exitOK).wantOutput("taint node.kubernetes.io/out-of-service:NoExecute removed")
	c.eventually("virt-handler is back", func() bool { return knob.Text(knob.Reboot).Of(c.node("n1")) == "" })
	c.wantBaseline(before)
	c.wantGuests(ledger.Boot, "always", "running", "rerun", "a-last", "b-second")
}

func TestRecoverNamesEachVMThatCannotRun(t *testing.T) {
	c := newPair(t, lab.Options{}, manualVM("fine", fixture.Annotated("vmdrain.io/order", "1")),
		manualVM("tied", fixture.Spec(tiedToN1)), fixture.VM("tied-always", "", fixture.Spec(tiedToN1)),
		manualVM("local", fixture.Spec(withHostDisk)), fixture.VM("once", "").RunStrategy(virtv1.RunStrategyOnce),
		fixture.VM("bare", "").Bare(),
		manualVM("stubborn", fixture.LikePod(fixture.Tolerates(corev1.TaintNodeOutOfService))))
	c.powerOff()
	for range 2 {
		got := map[string]report.Reason{}
		for _, f := range c.vmdrain("recover", "n1", "--powered-off", "-o", "json").wantExit(exitIncomplete).
			wantNoWritesTo("pods").report().Nodes[0].Remaining {
			got[f.Name] = f.Reason
		}
		wantNoDiff(t, "what does not run", got, map[string]report.Reason{
			"tied": report.ReasonNoTargetNode, "tied-always": report.ReasonNoTargetNode,
			"local": report.ReasonNoTargetNode,
			"once":  report.ReasonNotRestartable, "bare": report.ReasonNotRestartable,
			"stubborn": report.ReasonTaintTolerated,
		})
	}
	c.wantHosted("n2", "fine")
	c.powerOn()
	c.eventually("n1 is back", func() bool {
		return knob.Text(knob.Reboot).Of(c.node("n1")) == "" && c.running()["stubborn"] == ""
	})
	c.vmdrain("restore", "n1").wantExit(exitOK)
	running := c.running()
	backOnN1 := running["tied"] == "n1" && running["tied-always"] == "n1" && running["local"] == "n1"
	if !backOnN1 || running["stubborn"] == "" {
		t.Errorf("the VMs run on %v", running)
	}
}

func TestRecoverRefusesANodeThatMayBeAlive(t *testing.T) {
	c := newPair(t, lab.Options{}, manualVM("a"))
	ran := filepath.Join(t.TempDir(), "ran")
	refused := func(words string, flags ...string) {
		t.Helper()
		c.vmdrain(append([]string{"recover", "n1", "-o", "json"}, flags...)...).wantRefusal().
			wantCause("n1", report.ReasonNodeAlive).wantOutput(words)
	}
	refused("the node is Ready", "--powered-off", "--fence=touch "+ran)
	if _, err := os.Stat(ran); err == nil {
		t.Error("it fenced a node that is Ready")
	}
	// By its own clock, which is an hour slow, the node has long been silent.
	slowClock := time.Now().Add(-time.Hour)
	for words, sign := range map[string]func(time.Time) []string{
		"renewed its Lease":         renewLease,
		"its virt-handler reported": heartbeat,
	} {
		c.loseContact()
		c.kubectl(sign(slowClock)...)
		refused(words, "--powered-off")

		fence := c.command("recover", "n1", "--fence=true").start()
		fence.awaitStderr("it was alive before the fence")
		c.kubectl(sign(slowClock.Add(time.Minute))...)
		fence.wait().wantRefusal().wantOutput("after the fence", words)
	}
	c.loseContact()
	c.vmdrain("recover", "n1", "--fence=sh -c 'echo no BMC for $VMDRAIN_NODE; exit 1'", "-o", "json").
		wantExit(exitIncomplete).wantOnlyLocking().
		wantCause("n1", report.ReasonCommandFailed).wantOutput("n1 | no BMC for n1")
	c.wantHosted("n1", "a")

	c.kubectl(renewLease(time.Now())...)
	c.vmdrain("recover", "n1", "--fence=true").wantExit(exitOK).wantOutput("it was alive before the fence")
	c.wantHosted("n2", "a")
}

func TestRecoverAfterSomeoneHasTriedByHand(t *testing.T) {
	c := newPair(t, lab.Options{}, manualVM("deleted"), fixture.VM("bare", "").Bare())
	before := c.baseline()
	c.powerOff()
	c.kubectl("delete", "vmi", "deleted", "--wait=false")
	c.eventually("the VMI is being deleted", func() bool { return c.guest("deleted").DeletionTimestamp != nil })
	c.vmdrain("recover", "n1", "--powered-off", "-o", "json").wantExit(exitIncomplete).
		wantCause("bare", report.ReasonNotRestartable)
	c.wantHosted("n2", "deleted")

	// assist restores it, and leaves no note by which a later cordon would be taken for an updater's.
	assist := c.assist()
	c.powerOn()
	c.awaitBaseline(before)
	assist.stop()
}

func TestRecoverTakesNoFastClockForLife(t *testing.T) {
	c := newPair(t, lab.Options{}, manualVM("a"))
	c.kubectl(heartbeat(time.Now().Add(time.Hour))...)
	c.powerOff()
	c.vmdrain("recover", "n1", "--powered-off").wantExit(exitOK)
	c.wantHosted("n2", "a")
}

func TestRecoverStartsAVMWhosePodIsGone(t *testing.T) {
	c := newPair(t, lab.Options{}, manualVM("a"), manualVM("stopped"))
	c.must(c.Virt.VirtualMachines(metav1.NamespaceDefault).Stop(t.Context(), "stopped", &virtv1.StopOptions{}))
	c.must(c.Settle(t.Context()))
	c.loseContact()
	c.kubectl("delete", "pods", "--field-selector=spec.nodeName=n1", "--force", "--grace-period=0", "--wait=false")
	c.eventually("the VMI has ended", func() bool { return c.guest("a").IsFinal() })

	c.vmdrain("recover", "n1", "--powered-off").wantExit(exitOK)
	c.wantHosted("n2", "a")
}

func TestRecoverGoesOnWhenTheNodeIsDeleted(t *testing.T) {
	c := newPair(t, lab.Options{}, manualVM("first", fixture.Annotated("vmdrain.io/order", "1")),
		manualVM("second", fixture.Annotated("vmdrain.io/order", "2")))
	c.powerOff()
	c.must(c.SetNodeKnob(t.Context(), "n2", knob.FailedMount.To("not yet")))
	recovery := c.command("recover", "n1", "--powered-off").start()
	recovery.awaitStderr("FailedMount")
	c.kubectl("delete", "node", "n1")
	c.must(c.SetNodeKnob(t.Context(), "n2", knob.FailedMount.To("")))

	recovery.wait().wantExit(exitOK)
	c.wantHosted("n2", "first", "second")
}

func TestStatusAndCheckNameADeadNode(t *testing.T) {
	c := newPair(t, lab.Options{}, manualVM("a"))
	c.powerOff()
	if vms := c.wantStates("n1 down").Nodes[0].VMs; len(vms) != 1 || vms[0].Name != "a" {
		t.Errorf("its VMs are %v", vms)
	}
	c.vmdrain("status").wantOutput("default/a", "recover n1")
	c.vmdrain("check").wantOutput("recover n1")
	c.vmdrain("n2").wantExit(exitOK)
}
