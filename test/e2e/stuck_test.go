package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/virt"
)

func TestATargetThatCannotMountIsTriedOnAnotherNode(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.VM("a", ""))
	c.add(smallNode("n3"))
	c.must(c.SetNodeKnob(t.Context(), "n2", knob.FailedMount.To("the portal is unreachable")))

	c.vmdrain("n1", "--stall-timeout=10s").wantExit(exitOK).
		wantOutput("cannot start on n2: FailedMount: the portal is unreachable")

	c.wantHosted("n3", "a")
}

func TestVMsWhoseSecretIsGoneStarveNobody(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.Secret("keys"), fixture.VM("jump-1", "", fixture.SecretDisk("keys")),
		fixture.VM("jump-2", "", fixture.SecretDisk("keys")), fixture.VM("fine", "", fixture.Memory("1Gi")))
	c.kubectl("delete", "secret", "keys")

	c.vmdrain("n1", "--stall-timeout=10s", "--unmovable=restart,stop", "-o", "json").wantExit(exitIncomplete).
		wantHeldBy(report.ReasonMissingObject, "Secret default/keys").wantOutput(`secrets "keys" not found`)

	c.wantHosted("n2", "fine")
	c.wantDowntime()
}

func TestASourceThatNeverEndsStopsTheMigrations(t *testing.T) {
	c := newPair(t, lab.Options{},
		fixture.VM("twice", "", fixture.Memory("8Gi"), knob.LauncherLingers.To(time.Hour).OnGuest),
		busyVM("second").With(fixture.Memory("4Gi")), fixture.VM("third", ""))

	drain := c.command("n1", "--parallel=1", "--stall-timeout=5s", "-o", "json").start()
	drain.awaitStderr("a second copy of the guest may be writing to its disks")
	c.letCopyEnd("second")

	drain.wait().wantExit(exitIncomplete).wantCause("twice", report.ReasonSecondLauncher).
		wantNoWritesTo("pods", evictionResource)
	c.wantGuests(ledger.Copy, "twice", "second")
	c.vmdrain("n1", "--stall-timeout=5s", "-o", "json").wantRefusal().wantCause("twice", report.ReasonSecondLauncher)
}

// newStuckEvacuation returns a node whose only slot is held by the evacuation of a VM that fits nowhere.
func newStuckEvacuation(t *testing.T, profile virt.Profile) *cluster {
	t.Helper()
	options := lab.Options{Profile: profile}
	options.Configuration.MigrationConfiguration = &virtv1.MigrationConfiguration{
		ParallelOutboundMigrationsPerNode: new(uint32(1)),
	}
	c := newPair(t, options, fixture.VM("hopeless", "", fixture.Spec(tiedToN1)), fixture.VM("fine", ""))
	for _, pod := range c.podsOn("n1") {
		if pod.Annotations[virtv1.DomainAnnotation] == "hopeless" {
			if err := c.Kube.CoreV1().Pods(pod.Namespace).EvictV1(t.Context(),
				&policyv1.Eviction{ObjectMeta: pod.ObjectMeta}); !apierrors.IsTooManyRequests(err) {
				t.Fatalf("the eviction gave %v", err)
			}
		}
	}
	c.eventually("the evacuation has a target pod", func() bool { return len(c.podsOn("")) == 1 })
	return c
}

func TestAStuckEvacuationIsWithdrawn(t *testing.T) {
	c := newStuckEvacuation(t, virt.Current)

	c.asShippedAccount().vmdrain("n1", "--unmovable=stop", "--stall-timeout=8s").wantExit(exitOK).
		wantNothingForbidden().
		wantOutput("someone else's evacuation, kubevirt-evacuation-", "cannot be scheduled")

	c.wantHosted("n2", "fine")
	c.wantDowntime("hopeless")
}

func TestAStuckEvacuationThatCannotBeWithdrawnIsNamed(t *testing.T) {
	c := newStuckEvacuation(t, virt.Legacy)

	c.vmdrain("n1", "--unmovable=stop", "--stall-timeout=4s", "-o", "json").wantExit(exitIncomplete).
		wantHeldBy(report.ReasonQueued, "default/kubevirt-evacuation-").wantOutput("only from 1.7")

	c.wantDowntime()
}

func TestATargetThatLandsOnANodeInMaintenanceIsCancelled(t *testing.T) {
	c := newPair(t, lab.Options{Profile: virt.Legacy},
		fixture.VM("router", "", fixture.Spec(func(spec *virtv1.VirtualMachineInstanceSpec) {
			spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		})))
	c.vmdrain("n2").wantExit(exitOK)
	c.vmdrain("n1", "-o", "json").wantRefusal().wantOutput("wait until the maintenance of n2 has ended")

	// This KubeVirt cannot be steered, and the scheduler prefers the larger node.
	c.add(smallNode("n3"))
	c.setGuestKnob("router", knob.CopyTime.To(time.Hour))
	c.vmdrain("n1", "--retries=0").wantExit(exitIncomplete).wantOutput("n2, which is in maintenance")
	c.wantHosted("n1", "router")
}
