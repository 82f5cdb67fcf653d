package e2e

import (
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
)

// everyRunStrategy returns a VM for each way of being kept running, and their names.
func everyRunStrategy(begin func(name string) *fixture.Guest) ([]metav1.Object, []string) {
	return []metav1.Object{
		begin("always"),
		begin("rerun").RunStrategy(virtv1.RunStrategyRerunOnFailure),
		begin("manual").RunStrategy(virtv1.RunStrategyManual),
		begin("running").Running(true),
	}, []string{"always", "rerun", "manual", "running"}
}

func TestRestartWorksWithEveryRunStrategy(t *testing.T) {
	inBothProfiles(t, func(t *testing.T, options lab.Options) {
		t.Helper()
		vms, names := everyRunStrategy(func(name string) *fixture.Guest {
			return unmovableVM(name).With(knob.ShutdownTime.To(300 * time.Millisecond).OnGuest)
		})
		c := newPair(t, options, append(vms, fixture.VM("mover", ""))...)
		before := c.baseline()

		c.vmdrain("n1", "-o", "json").wantRefusal().wantCause("manual", report.ReasonNotMigratable).
			wantOutput("--unmovable=restart")
		c.vmdrain("n1", "--unmovable=restart", "-o", "json").wantExit(exitOK).wantActions(vmActions{
			"always": report.VMRestart, "rerun": report.VMRestart, "manual": report.VMRestart,
			"running": report.VMRestart, "mover": report.VMMigrate,
		})
		c.wantRebootable("n1")
		c.wantHosted("n2", append(names, "mover")...)
		c.wantDowntime(names...)
		if first := c.Ledger.Of(ledger.Move, ledger.Shutdown)[0]; first.Kind != ledger.Move {
			t.Errorf("%s went down before the migration had succeeded", first.VM)
		}
		c.vmdrain("restore", "n1").wantExit(exitOK)
		c.wantBaseline(before)
		c.wantGuests(ledger.Boot, names...)
	})
}

func TestStopLastsUntilRestoreWithEveryRunStrategy(t *testing.T) {
	inBothProfiles(t, func(t *testing.T, options lab.Options) {
		t.Helper()
		vms, names := everyRunStrategy(unmovableVM)
		c := newPair(t, options, append(vms, fixture.VM("off", "").RunStrategy(virtv1.RunStrategyHalted))...)
		before := c.baseline()

		c.vmdrain("n1", "--unmovable=stop").wantExit(exitOK)
		c.vmdrain("n1").wantExit(exitOK)
		c.wantRebootable("n1")
		c.wantGuests(ledger.Boot)

		c.vmdrain("restore", "n1").wantExit(exitOK)
		c.wantBaseline(before)
		c.wantDowntime(names...)
		c.wantGuests(ledger.Boot, names...)
	})
}

func TestEvictionStrategiesNeedNoFlag(t *testing.T) {
	c := newPair(t, lab.Options{},
		fixture.VM("can", "", fixture.Eviction(virtv1.EvictionStrategyLiveMigrateIfPossible)),
		unmovableVM("cannot").With(fixture.Eviction(virtv1.EvictionStrategyLiveMigrateIfPossible)),
		fixture.VM("none", "", fixture.Eviction(virtv1.EvictionStrategyNone)))

	c.vmdrain("n1", "-o", "json").wantExit(exitOK).
		wantActions(vmActions{"can": report.VMMigrate, "cannot": report.VMRestart, "none": report.VMRestart})
	c.wantHosted("n2", "can", "cannot", "none")
	c.wantDowntime("cannot", "none")
}

func TestUnmovableRestartsWhatFitsAndStopsTheRest(t *testing.T) {
	c := newPair(t, lab.Options{}, unmovableVM("fits"),
		fixture.VM("none", "", fixture.Eviction(virtv1.EvictionStrategyNone)),
		fixture.VM("tied", "", fixture.Spec(tiedToN1)),
		fixture.VM("tied-none", "", fixture.Eviction(virtv1.EvictionStrategyNone), fixture.Spec(tiedToN1)))

	c.vmdrain("n1", "--unmovable=restart", "-o", "json").wantRefusal().wantOutput("--unmovable=stop").
		wantActions(vmActions{
			"fits":      report.VMRestart,
			"none":      report.VMRestart,
			"tied":      report.VMBlocked,
			"tied-none": report.VMBlocked,
		})
	c.vmdrain("n1", "--unmovable=restart,stop", "--migrate-all", "-o", "json").wantExit(exitOK).
		wantActions(vmActions{
			"fits":      report.VMRestart,
			"none":      report.VMMigrate,
			"tied":      report.VMStop,
			"tied-none": report.VMStop,
		})
	c.wantHosted("n2", "fits", "none")
	c.wantDowntime("fits", "tied", "tied-none")

	c.vmdrain("restore", "n1").wantExit(exitOK)
	c.wantHosted("n1", "tied", "tied-none")
}

func TestExternalVMIsHandedOverByOneEviction(t *testing.T) {
	inBothProfiles(t, func(t *testing.T, options lab.Options) {
		t.Helper()
		c := newPair(t, options, fixture.VM("a", "", fixture.Eviction(virtv1.EvictionStrategyExternal)))

		first := c.command("n1").start()
		first.awaitStderr("external controller")
		first.kill()
		c.shortenLock()
		second := c.command("n1", "-o", "json").start()
		second.awaitStderr("external controller")
		if node := c.guest("a").Status.EvacuationNodeName; node != "n1" {
			t.Fatalf("the VMI is marked for evacuation from %q", node)
		}
		c.add(fixture.Migration("by-its-controller", "a"))

		second.wait().wantExit(exitOK).wantActions(vmActions{"a": report.VMHandover})
		if writes := first.wait().writes("pods/eviction", "virtualmachineinstancemigrations"); len(writes) != 1 {
			t.Errorf("the two runs wrote %v, want one eviction", writes)
		}
		c.wantHosted("n2", "a")
		c.wantDowntime()
	})
}

func TestVMsThatCannotComeBackNeedDiscarding(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.VM("bare", "", fixture.Eviction(virtv1.EvictionStrategyNone)).Bare(),
		unmovableVM("once").RunStrategy(virtv1.RunStrategyOnce), fixture.VM("mover", "").Bare())
	before := c.baseline()

	c.vmdrain("n1", "--unmovable=restart,stop", "--force", "-o", "json").wantRefusal().
		wantCause("bare", report.ReasonNotRestartable).wantCause("once", report.ReasonNotRestartable).
		wantOutput("--discard-vm=default/once")
	c.vmdrain("n1", "--discard-vm=default/bare").wantRefusal()
	c.vmdrain("n1", "--discard-vm=default/bare", "--discard-vm=default/once", "--discard-vm=default/mover").
		wantExit(exitOK)
	c.wantRebootable("n1")

	c.vmdrain("restore", "n1").wantExit(exitOK)
	c.wantBaseline(before)
	c.wantHosted("n2", "mover")
	c.wantDowntime("bare", "once")
	c.wantGuests(ledger.Boot)
}

func TestAnnotationOverridesStrategyAndFlags(t *testing.T) {
	c := newPair(t, lab.Options{},
		fixture.VM("migrate", "", fixture.Eviction(virtv1.EvictionStrategyNone), fixture.Annotated(onDrain, "migrate")),
		fixture.VM("restart", "", fixture.Annotated(onDrain, "restart")), stoppedByDrain("stop"),
		fixture.VM("other", ""))

	for wish, reason := range map[string]report.Reason{
		"block": report.ReasonAnnotated,
		"blokc": report.ReasonInvalidAnnotation,
	} {
		c.kubectl("annotate", "--overwrite", "vm", "other", onDrain+"="+wish)
		c.vmdrain("n1", "--unmovable=restart,stop", "--best-effort", "-o", "json").wantRefusal().
			wantCause("other", reason)
	}
	c.kubectl("annotate", "vm", "other", onDrain+"-")
	c.vmdrain("n1", "--migrate-all", "-o", "json").wantExit(exitOK).
		wantActions(vmActions{
			"migrate": report.VMMigrate,
			"restart": report.VMRestart,
			"stop":    report.VMStop,
			"other":   report.VMMigrate,
		})
	c.wantHosted("n2", "migrate", "restart", "other")
	c.wantDowntime("restart", "stop")
}

func TestVMThatWouldNeverStartAgainIsLeftRunning(t *testing.T) {
	c := newPair(t, lab.Options{}, unmovableVM("a"))
	c.kubectl("patch", "vm", "a", "--type=merge", "-p",
		`{"spec":{"template":{"spec":{"nodeSelector":{"rack":"gone"}}}}}`)

	c.vmdrain("n1", "--unmovable=restart,stop", "-o", "json").wantRefusal().wantCause("a", report.ReasonNoColdStart)
	c.wantHosted("n1", "a")
}

func TestRestartsHonourTheUsersBudgetOverLaunchers(t *testing.T) {
	member := func(name string) *fixture.Guest {
		return fixture.VM(name, "", fixture.Eviction(virtv1.EvictionStrategyNone),
			fixture.LikePod(fixture.Labels("tier", "db")), knob.ShutdownTime.To(300*time.Millisecond).OnGuest)
	}
	c := newPair(t, lab.Options{}, member("a"), member("b"), fixture.Budget("db", fixture.Covers("tier", "db")))
	c.Ledger.Clear()

	if writes := c.vmdrain("n1").wantExit(exitOK).writes("poddisruptionbudgets"); len(writes) > 0 {
		t.Errorf("the budget was edited: %v", writes)
	}
	var order []ledger.Kind
	for _, entry := range c.Ledger.Of(ledger.Shutdown, ledger.Boot) {
		order = append(order, entry.Kind)
	}
	if want := []ledger.Kind{ledger.Shutdown, ledger.Boot, ledger.Shutdown, ledger.Boot}; !slices.Equal(order, want) {
		t.Errorf("the guests went %v, want one at a time", order)
	}
}

func TestBudgetOverALauncherYieldsOnlyWhenNamed(t *testing.T) {
	c := newPair(t, lab.Options{}, stoppedByDrain("a").With(fixture.LikePod(fixture.Labels("tier", "db"))),
		fixture.Budget("db", fixture.Covers("tier", "db")))
	before := c.baseline()

	c.vmdrain("n1").wantRefusal().wantOutput("--relax-pdb")
	c.vmdrain("n1", "--relax-pdb=default/db").wantExit(exitOK)
	c.wantDowntime("a")
	c.wantBudgetsAsIn(before)
}

func TestNodeThatCannotActOnItsVMsIsRefused(t *testing.T) {
	t.Parallel()
	for reason, fault := range map[report.Reason]knob.Flag{
		report.ReasonNodeUnreachable: knob.Dead,
		report.ReasonHandlerDown:     knob.HandlerDead,
	} {
		t.Run(string(reason), func(t *testing.T) {
			c := newPair(t, lab.Options{}, fixture.VM("always", ""),
				fixture.VM("manual", "").RunStrategy(virtv1.RunStrategyManual))
			c.must(c.SetNodeKnob(t.Context(), "n1", fault.To(true)))
			c.eventually("the fault shows", func() bool { return c.vmdrain("n1", "--dry-run").code == exitBlocked })

			c.vmdrain("n1", "--unmovable=restart,stop", "--best-effort", "--force", "-o", "json").wantRefusal().
				wantCause("n1", reason).wantOutput("fence", "come back by itself", "stay off")
		})
	}
}
