package e2e

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/migrate"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
)

// crashingVM begins a Manual VM whose guest crashes once it has migrated, while its source pod still lingers.
func crashingVM(name string) *fixture.Guest {
	return fixture.VM(name, "", knob.CrashOnArrival.To(true).OnGuest,
		knob.LauncherLingers.To(500*time.Millisecond).OnGuest).
		RunStrategy(virtv1.RunStrategyManual)
}

func (c *cluster) deleteTargetPod(vm string) {
	c.t.Helper()
	target := c.guest(vm).Status.MigrationState.TargetPod
	c.must(c.Kube.CoreV1().Pods(metav1.NamespaceDefault).Delete(c.t.Context(), target, metav1.DeleteOptions{}))
}

func TestAGuestWhoseTargetPodIsDeletedIsLostAndStartedAgain(t *testing.T) {
	inBothProfiles(t, func(t *testing.T, options lab.Options) {
		t.Helper()
		strategies := map[string]virtv1.VirtualMachineRunStrategy{
			"manual": virtv1.RunStrategyManual,
			"rerun":  virtv1.RunStrategyRerunOnFailure,
		}
		c := newPair(t, options, fixture.Deployment("web", 1))
		for name, strategy := range strategies {
			c.addOn("n1", busyVM(name).With(knob.ShutdownTime.To(500*time.Millisecond).OnGuest).RunStrategy(strategy))
		}
		c.Ledger.Clear()

		drain := c.asShippedAccount().command("n1", "-o", "json").start()
		c.awaitCopies(2)
		for name := range strategies {
			c.deleteTargetPod(name)
			c.letCopyEnd(name)
		}

		ended := drain.wait().wantExit(exitIncomplete).wantNothingForbidden().wantNoWritesTo(evictionResource).
			wantHeldBy(report.ReasonGuestLost,
				"lost as it arrived from n1: its pod on n2 was deleted; it has booted again on n2")
		ended.wantActions(vmActions{"manual": report.VMRestart, "rerun": report.VMRestart})
		c.wantGuests(ledger.Boot, "manual", "rerun")
		c.vmdrain("n1").wantExit(exitOK)
	})
}

func TestAGuestThatDiesBetweenTheNodesIsMissedAndStartedAgain(t *testing.T) {
	c := newPair(t, lab.Options{},
		fixture.VM("a", "", knob.DiesInTransit.To(true).OnGuest).RunStrategy(virtv1.RunStrategyManual))

	c.vmdrain("n1", "-o", "json").wantExit(exitIncomplete).
		wantOutput("no guest is known to run at either end").
		wantHeldBy(report.ReasonGuestLost, "lost during its migration from n1 to n2")

	c.wantHosted("n2", "a")
}

func TestAGuestThatIsLostBetweenTwoRunsIsNoticed(t *testing.T) {
	t.Parallel()
	for name, goOn := range map[string]func(*cluster){
		"drain": func(c *cluster) {
			c.vmdrain("n1").wantExit(exitIncomplete).wantOutput("its pod on n2 was deleted")
		},
		"restore": func(c *cluster) { c.vmdrain("restore", "n1").wantExit(exitOK).wantOutput("the guest was lost") },
	} {
		t.Run(name, func(t *testing.T) {
			c := newPair(t, lab.Options{}, busyVM("a").RunStrategy(virtv1.RunStrategyManual))
			c.Ledger.Clear()
			drain := c.command("n1").start()
			c.awaitCopies(1)
			drain.kill()
			c.shortenLock()
			c.deleteTargetPod("a")
			c.letCopyEnd("a")
			c.eventually("the guest and its pod have gone", func() bool {
				return c.guest("a").IsFinal() && len(c.podsOn("n2")) == 0
			})

			goOn(c)

			c.wantGuests(ledger.Boot, "a")
		})
	}
}

func TestAGuestThatGoesDownByRightIsNoFailure(t *testing.T) {
	const manual = virtv1.RunStrategyManual
	c := newPair(t, lab.Options{}, busyVM("busy"),
		evictableVM("evicted", manual), evictableVM("stopped", manual).With(knob.ShutdownFails.To(true).OnGuest),
		evictableVM("quit", manual), evictableVM("quit-rerun", virtv1.RunStrategyRerunOnFailure))
	c.Ledger.Clear()

	drain := c.command("n1").start()
	c.awaitCopies(1)
	c.evictLauncher("evicted")
	c.must(c.Virt.VirtualMachines(metav1.NamespaceDefault).Stop(t.Context(), "stopped", &virtv1.StopOptions{}))
	c.setGuestKnob("quit", knob.PowerOff.To(true))
	c.setGuestKnob("quit-rerun", knob.PowerOff.To(true))
	drain.awaitStderr("VM default/quit: its guest shut itself down")
	drain.awaitStderr("VM default/quit-rerun: its guest shut itself down")
	c.letCopyEnd("busy")

	ended := drain.wait().wantExit(exitOK)
	if strings.Contains(ended.stdout+ended.stderr, "lost") || strings.Contains(ended.stdout, "killed") {
		t.Error("it raised an alarm")
	}
	c.wantGuests(ledger.Boot, "evicted")
	c.wantHosted("n2", "busy", "evicted")
}

func TestANodeThatPausesGuestsGetsNoMore(t *testing.T) {
	inBothProfiles(t, func(t *testing.T, options lab.Options) {
		t.Helper()
		c := newPair(t, options, fixture.VM("first", "", fixture.Memory("4Gi")), busyVM("second"))
		c.must(c.SetNodeKnob(t.Context(), "n2", knob.StorageUnreachable.To(true)))

		c.vmdrain("n1", "--parallel=1", "-o", "json").wantExit(exitIncomplete).
			wantHeldBy(report.ReasonIOError, "an I/O error has paused it")
		c.vmdrain("n1").wantRefusal().wantOutput("an I/O error paused VM default/first")
		c.wantHosted("n1", "second")

		// The guest that is paused still keeps the drain from succeeding.
		c.add(fixture.Node("n3"))
		c.letCopyEnd("second")
		c.kubectl("cordon", "n2")
		c.vmdrain("n1", "-o", "json").wantExit(exitIncomplete).wantCause("first", report.ReasonIOError)
		c.wantHosted("n3", "second")
	})
}

func TestAMigrationThatHasSwitchedOverIsSeenThrough(t *testing.T) {
	lag := 700 * time.Millisecond
	c := newPair(t, lab.Options{},
		fixture.VM("a", "", knob.SwitchOverTime.To(time.Hour).OnGuest, knob.FinalizeTime.To(lag).OnGuest,
			knob.LauncherLingers.To(2*time.Second).OnGuest))
	const migrations = "virtualmachineinstancemigrations"

	drain := c.command("n1", "-o", "json").start()
	c.eventually("the guest runs on the target", func() bool {
		state := c.guest("a").Status.MigrationState
		return state != nil && state.TargetNodeDomainReadyTimestamp != nil
	})
	drain.signal(os.Interrupt)
	c.setGuestKnob("a", knob.SwitchOverTime.To(0))
	interrupted := drain.wait().wantExit(exitIncomplete)
	vm := interrupted.report().Nodes[0].VMs[0]
	arrived := vm.Done && vm.Target == "n2"
	if !arrived || len(interrupted.writes(migrations)) != 1 {
		t.Errorf("got %+v, after the writes %v", vm, interrupted.writes(migrations))
	}

	restore := c.vmdrain("restore", "n1", "--bring-back").wantExit(exitOK)
	if writes := restore.writes(migrations); len(writes) != 1 || !c.guest("a").Status.MigrationState.Completed {
		t.Errorf("it wrote %v, and left %+v", writes, c.guest("a").Status.MigrationState)
	}
	c.wantHosted("n1", "a")
}

func TestAGuestThatIsLostOnItsWayHomeIsStartedAgain(t *testing.T) {
	c := newPair(t, lab.Options{},
		fixture.VM("a", "", knob.LauncherLingers.To(500*time.Millisecond).OnGuest).
			RunStrategy(virtv1.RunStrategyManual))
	c.vmdrain("n1").wantExit(exitOK)
	c.setGuestKnob("a", knob.CopyTime.To(time.Hour))
	c.Ledger.Clear()

	restore := c.command("restore", "n1", "--bring-back", "-o", "json").start()
	c.awaitCopies(1)
	c.deleteTargetPod("a")
	c.letCopyEnd("a")

	restore.wait().wantExit(exitIncomplete).wantHeldBy(report.ReasonGuestLost, "it has booted again")
	c.wantGuests(ledger.Boot, "a")
}

func TestTheMigrateLibraryStartsALostGuestAgain(t *testing.T) {
	c := newPair(t, lab.Options{}, crashingVM("a"))
	before := c.baseline()

	remaining, err := migrate.Run(t.Context(), c.Tester().Config(), []migrate.Move{{Namespace: "default", Name: "a"}},
		migrate.Options{})

	if !errors.Is(err, migrate.ErrIncomplete) || len(remaining) != 1 || remaining[0].Reason != report.ReasonGuestLost {
		t.Errorf("got %v and %+v", err, remaining)
	}
	c.wantGuests(ledger.Boot, "a")
	c.wantBaseline(before)
}

func TestKillsAndFreezesAreReported(t *testing.T) {
	options := lab.Options{}
	options.Configuration.MigrationConfiguration = &virtv1.MigrationConfiguration{
		CompletionTimeoutPerGiB: new(int64(1)),
		AllowWorkloadDisruption: new(true),
	}
	grace := fixture.Spec(func(spec *virtv1.VirtualMachineInstanceSpec) {
		spec.TerminationGracePeriodSeconds = new(int64(3))
	})
	c := newPair(t, options,
		stoppedByDrain("deaf").With(grace, knob.ShutdownTime.To(time.Hour).OnGuest),
		stoppedByDrain("polite").With(knob.ShutdownFails.To(true).OnGuest),
		writingVM("writer"),
		fixture.VM("slow", "", fixture.Memory("8Gi"), knob.CopyTime.To(3*time.Second).OnGuest,
			knob.Downtime.To(4*time.Second).OnGuest,
			knob.LauncherLingers.To(500*time.Millisecond).OnGuest),
		fixture.VM("quick", ""))

	warnings := c.vmdrain("n1", "-o", "json").wantExit(exitOK).report().Nodes[0].Warnings

	want := []string{
		"VM default/writer was frozen for the last part",
		"VM default/slow was frozen for 4 s",
		"VM default/deaf did not shut down",
	}
	for _, beginning := range want {
		if !strings.Contains(strings.Join(warnings, "\n"), beginning) {
			t.Errorf("no warning says %q", beginning)
		}
	}
	if len(warnings) != len(want) {
		t.Errorf("got the warnings %q", warnings)
	}
}
