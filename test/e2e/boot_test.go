package e2e

import (
	"context"
	"slices"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/proxy"
)

func restartedVM(name string) *fixture.Guest {
	return fixture.VM(name, "", fixture.Eviction(virtv1.EvictionStrategyNone))
}

// withSilentWatches returns a view of the cluster whose runs hear nothing from their watches of some resources.
func (c *cluster) withSilentWatches(resources ...string) *cluster {
	view, faults := c.proxied()
	faults.SetHook(func(_ context.Context, request proxy.Request) proxy.Action {
		if request.Verb == "watch" && slices.Contains(resources, request.Resource) {
			return proxy.Silence()
		}
		return proxy.Pass()
	})
	return view
}

func TestAClaimThatIsBeingDeletedKeepsItsVMUp(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.BoundVolume(fixture.Volume("root")),
		restartedVM("books").With(fixture.Disk("root")))
	c.kubectl("delete", "pvc", "root", "--wait=false")

	for _, flag := range []string{"--unmovable=restart,stop", "--migrate-all"} {
		c.vmdrain("n1", flag, "-o", "json").wantRefusal().wantCause("books", report.ReasonClaimLost).
			wantOutput("would delete the disk")
	}
	c.wantDowntime()
	c.kubectl("get", "pvc", "root")

	c.vmdrain("n1", "--discard-vm=default/books").wantExit(exitOK)
	c.wantRebootable("n1")
	c.vmdrain("restore", "n1").wantExit(exitOK)
}

func TestWhatAVMNeedsIsReadAgainJustBeforeItsShutdown(t *testing.T) {
	t.Parallel()
	for resource, reason := range map[string]report.Reason{
		"pvc":    report.ReasonClaimLost,
		"secret": report.ReasonMissingObject,
	} {
		t.Run(resource, func(t *testing.T) {
			c := newPair(t, lab.Options{}, fixture.BoundVolume(fixture.Volume("needed")), fixture.Secret("needed"),
				fixture.Secret("unread"))
			c.addOn("n1", busyVM("first").With(fixture.SecretDisk("unread")),
				restartedVM("books").With(fixture.Disk("needed"),
					fixture.Spec(func(spec *virtv1.VirtualMachineInstanceSpec) {
						source := &virtv1.CloudInitNoCloudSource{
							UserDataSecretRef: &corev1.LocalObjectReference{Name: "needed"},
						}
						spec.Volumes = append(spec.Volumes, virtv1.Volume{
							Name:         "init",
							VolumeSource: virtv1.VolumeSource{CloudInitNoCloud: source},
						})
					})))

			drain := c.withSilentWatches("persistentvolumeclaims").command("n1", "-o", "json").start()
			c.awaitCopies(1)
			c.kubectl("delete", resource, "needed", "--wait=false")
			c.letCopyEnd("first")

			for _, request := range drain.wait().wantExit(exitIncomplete).wantCause("books", reason).requests {
				if request.Resource == "secrets" && (request.Verb != "get" || request.Name != "needed") {
					t.Errorf("it asked for more than it needs: %v", request)
				}
			}
			c.wantDowntime()
		})
	}
}

func TestARestartSeesThatItsTargetHasJustBeenCordoned(t *testing.T) {
	c := newPair(t, lab.Options{}, busyVM("first"), restartedVM("books"))
	drain := c.withSilentWatches("nodes").command("n1", "-o", "json").start()
	c.awaitCopies(1)
	c.kubectl("cordon", "n2")
	c.letCopyEnd("first")

	drain.wait().wantExit(exitIncomplete).wantCause("books", report.ReasonStrategyNone)
	c.wantDowntime()
}

func TestAShutdownWaitsForASnapshot(t *testing.T) {
	c := newPair(t, lab.Options{}, restartedVM("a"))
	snapshot := func(name string) {
		c.kubectl("patch", "vm", "a", "--subresource=status", "--type=merge", "-p",
			`{"status":{"snapshotInProgress":`+name+`}}`)
	}
	snapshot(`"nightly"`)
	drain := c.command("n1").start()
	drain.awaitStderr("waiting for its snapshot nightly")
	c.wantDowntime()

	snapshot("null")
	drain.wait().wantExit(exitOK)
	c.wantHosted("n2", "a")
}

func TestARestartedVMThatCannotStartIsExplained(t *testing.T) {
	c := newPair(t, lab.Options{}, restartedVM("a"))
	c.must(c.SetNodeKnob(t.Context(), "n2", knob.FailedMount.To("the portal is unreachable")))
	drain := c.command("n1").start()
	drain.awaitStderr("its new pod cannot start on n2: FailedMount: the portal is unreachable")
	drain.signal(syscall.SIGTERM)
	drain.wait().wantExit(exitIncomplete).wantOutput("So far: 1 VM shut down and still off.")
}

func TestRestoreStartsNoCopyAndMissesNoVM(t *testing.T) {
	c := newPair(t, lab.Options{}, stoppedByDrain("original"),
		stoppedByDrain("replaced").RunStrategy(virtv1.RunStrategyManual))
	c.vmdrain("n1").wantExit(exitOK)
	halted := c.vm("original")
	for name, record := range map[string]string{"copy": halted.Annotations[recordKey], "stranger": "no record at all"} {
		c.must(c.Create(t.Context(),
			fixture.VM(name, "").RunStrategy(virtv1.RunStrategyHalted).Edit(func(vm *virtv1.VirtualMachine) {
				vm.Annotations = map[string]string{recordKey: record}
			})))
	}
	c.kubectl("patch", "vm", "replaced", "--type=merge", "-p",
		`{"metadata":{"annotations":{"vmdrain.io/undo":null}},"spec":{"runStrategy":"Manual"}}`)

	c.vmdrain("restore", "n1").wantExit(exitOK).wantOutput("VM default/replaced stays off", "default/stranger")
	if running := c.running(); len(running) != 1 || running["original"] == "" {
		t.Errorf("these run: %v", running)
	}
}
