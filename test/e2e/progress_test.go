package e2e

import (
	"os"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	migrationsv1 "kubevirt.io/api/migrations/v1alpha1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
)

// writingVM begins a VM that writes to its memory as fast as that is copied. KubeVirt
// gives it up after twice completionTimeoutPerGiB, since 1 GiB is the beginning of a second GB.
func writingVM(name string) *fixture.Guest {
	return fixture.VM(name, "", fixture.Memory("1Gi"), knob.CopyTime.To(200*time.Millisecond).OnGuest,
		knob.DirtyRate.To("5Gi").OnGuest)
}

// shortCopyTimeout gives a copy one second for each GiB.
func shortCopyTimeout() lab.Options {
	var options lab.Options
	options.Configuration.MigrationConfiguration = &virtv1.MigrationConfiguration{
		CompletionTimeoutPerGiB: new(int64(1)),
	}
	return options
}

// wantNothingTemporary checks that no surged pod, no policy of ours and no label for one is left.
func (c *cluster) wantNothingTemporary() {
	c.t.Helper()
	left := c.kubectl("get", "pods,vmi,migrationpolicies", "-A", "-o", "json")
	if strings.Contains(left, "vmdrain.io/auto-converge") || strings.Contains(left, recordKey) {
		c.t.Errorf("something temporary is left:\n%s",
			c.kubectl("get", "pods,vmi,migrationpolicies", "-A", "--show-labels"))
	}
}

func TestProgressIsShownAndDivergenceNamed(t *testing.T) {
	c := newPair(t, lab.Options{}, writingVM("writer"), busyVM("large"))
	drain := c.asShippedAccount().command("n1").start()
	drain.awaitStderr("its copy is not converging: the guest writes 5 GiB/s, and the copy sends 5 GiB/s")
	drain.awaitStderr("pass 1, 2 GiB left")
	c.setGuestKnob("writer", knob.DirtyRate.To("0"))
	c.letCopyEnd("large")
	r := drain.wait().wantExit(exitOK).wantNothingForbidden()
	if strings.Count(r.stderr, "is not converging") != 1 {
		t.Error("want one warning, for the one VM")
	}
	c.wantGuests(ledger.Copy, "writer", "large")
}

func TestReleasedRolesDrainWithoutTheProgress(t *testing.T) {
	c := newPair(t, lab.Options{}, writingVM("writer"), fixture.Deployment("solo", 1), fixture.Budget("solo"))
	drainer := c.asAccountWith("testdata/released-rbac.yaml")
	for flag, lacking := range map[string]string{
		"--surge":         "patch pods",
		"--auto-converge": "create migrationpolicies",
	} {
		drainer.vmdrain("n1", flag).wantExit(exitError).wantOutput(lacking).wantOnlyLocking()
	}
	drain := drainer.command("n1", "--overlap", "--migration-timeout=1h").start()
	drain.awaitStderr("may not get pods/log")
	c.setGuestKnob("writer", knob.DirtyRate.To("0"))
	drain.wait().wantExit(exitOK)
	c.wantRebootable("n1")
	c.wantGuests(ledger.Copy, "writer")
}

func TestABusyGuestIsCopiedOnceAndThenThrottled(t *testing.T) {
	inBothProfiles(t, func(t *testing.T, options lab.Options) {
		t.Helper()
		c := newPair(t, options, writingVM("writer").With(fixture.LikePod(fixture.Labels("tier", "db"))))
		limit := resource.MustParse("5Gi")
		c.add(&migrationsv1.MigrationPolicy{ObjectMeta: metav1.ObjectMeta{Name: "site"},
			Spec: migrationsv1.MigrationPolicySpec{
				Selectors: &migrationsv1.Selectors{
					VirtualMachineInstanceSelector: migrationsv1.LabelSelector{"tier": "db"},
				},
				CompletionTimeoutPerGiB: new(int64(1)), BandwidthPerMigration: &limit,
			}})
		drainer := c.asShippedAccount()
		drainer.vmdrain("n1", "-o", "json").wantExit(exitIncomplete).
			wantHeldBy(report.ReasonMigrationFailed, "ran out of time").
			wantOutput("vmdrain n1 -o json --auto-converge", "MigrationPolicy site", "completionTimeoutPerGiB 1 s",
				"bandwidthPerMigration 5 GiB/s")
		c.wantGuests(ledger.Copy, "writer")

		drainer.vmdrain("n1", "--auto-converge").wantExit(exitOK).wantNothingForbidden()
		c.wantGuests(ledger.Copy, "writer", "writer")
		used := c.guest("writer").Status.MigrationState.VMIMConfigurationOptions
		if !*used.AllowAutoConverge || !used.BandwidthPerMigration.Equal(limit) {
			t.Errorf("it was copied with %+v", used)
		}
		c.wantNothingTemporary()
		c.wantDowntime()
		wantNoDiff(t, "the policies",
			c.kubectl("get", "migrationpolicies", "-o", "jsonpath={.items[*].metadata.name}"), "site")
	})
}

func TestSomeoneElsesCancellationIsNoTimeout(t *testing.T) {
	inBothProfiles(t, func(t *testing.T, options lab.Options) {
		t.Helper()
		c := newPair(t, options, busyVM("a"))
		drain := c.command("n1").start()
		c.awaitCopies(1)
		c.kubectl("delete", "vmim", c.migrations()[0].Name)
		c.letCopyEnd("a")
		r := drain.wait().wantExit(exitOK)
		if strings.Contains(r.stderr, "out of time") {
			t.Error("it was taken for a timeout")
		}
	})
}

func TestMigrationTimeoutCancelsACopy(t *testing.T) {
	c := newPair(t, lab.Options{}, writingVM("writer"),
		fixture.VM("late", "", knob.CopyTime.To(3*time.Second).OnGuest, knob.PostCopy.To(true).OnGuest))
	c.vmdrain("n1", "--migration-timeout=1s", "-o", "json").wantExit(exitIncomplete).
		wantHeldBy(report.ReasonMigrationFailed, "at the --migration-timeout of 1s")
	c.wantGuests(ledger.Copy, "writer", "late")
	c.wantHosted("n1", "writer")
	c.wantNoMigrationLeft()
	c.wantDowntime()
}

func TestCtrlCRemovesTheTemporaryPolicy(t *testing.T) {
	c := newPair(t, shortCopyTimeout(), writingVM("writer"))
	through, gate := c.stopAt("virtualmachineinstances")
	drain := through.command("n1", "--auto-converge").start()
	gate.await()
	drain.signal(os.Interrupt)
	gate.open()
	drain.wait().wantExit(exitIncomplete)
	c.wantNothingTemporary()
}

func TestOverlapEvictsWhileAVMIsCopied(t *testing.T) {
	c := newPair(t, lab.Options{}, busyVM("vm"), fixture.Deployment("web", 2), fixture.Budget("web"),
		fixture.Deployment("solo", 1), fixture.Budget("solo"))
	solo := c.budget(metav1.NamespaceDefault, "solo")
	drain := c.command("n1", "--overlap").start()
	c.eventually("only the VM and the single replica are left", func() bool { return len(c.podsOn("n1")) == 2 })
	c.wantPutBack(solo, 0)
	c.letCopyEnd("vm")
	wantNoDiff(t, "the evictions", drain.wait().wantExit(exitOK).evictedApps(), []string{"web", "web", "solo"})
	c.wantRebootable("n1")
}

func TestKubeVirtsOwnEvacuationIsThrottledToo(t *testing.T) {
	c := newPair(t, shortCopyTimeout(), writingVM("writer"))
	c.plainKubectl("drain", "n1", "--delete-emptydir-data").start()
	c.awaitCopies(1)
	c.vmdrain("n1", "--auto-converge").wantExit(exitOK)
	c.wantNothingTemporary()
	c.wantDowntime()
}
