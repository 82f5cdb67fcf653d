package e2e

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/controlplane"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/virt"
)

func TestRestoreUndoesWhatItsDryRunLists(t *testing.T) {
	c := newPair(t, lab.Options{}, stoppedByDrain("a"), busyVM("b"))
	before := c.baseline()
	tainted := func() bool {
		return slices.ContainsFunc(c.node("n1").Spec.Taints, func(taint corev1.Taint) bool {
			return taint.Key == "repair"
		})
	}

	drain := c.command("n1", "--reason=new DIMMs", "--taint=repair=yes:NoExecute").start()
	c.awaitCopies(1)
	if tainted() {
		t.Error("the node is tainted while VMs run on it")
	}
	c.letCopyEnd("b")
	drain.wait().wantExit(exitOK)
	node := c.node("n1")
	if !tainted() || node.Labels["remediation.medik8s.io/exclude-from-remediation"] != "true" {
		t.Errorf("the node has the taints %v and the labels %v", node.Spec.Taints, node.Labels)
	}
	record := node.Annotations[recordKey]
	if !strings.Contains(record, "new DIMMs") || !strings.Contains(record, controlplane.TesterUser) {
		t.Errorf("the record %s lacks the reason or the user", record)
	}

	planned := c.vmdrain("restore", "n1", "--dry-run", "-o", "json").wantExit(exitOK).
		wantOutput("uncordoned", "repair:NoExecute", "runStrategy Always")
	if writes := planned.writes(); len(writes) > 0 {
		t.Errorf("the dry run wrote %v", writes)
	}
	undone := c.vmdrain("restore", "n1", "-o", "json").wantExit(exitOK).report().Nodes[0].Undone
	if want := planned.report().Nodes[0].Undone; !slices.Equal(undone, want) {
		t.Errorf("undid %v, but the dry run listed %v", undone, want)
	}
	c.wantBaseline(before)
	c.wantDowntime("a")
	c.wantGuests(ledger.Boot, "a")

	if again := c.vmdrain("restore", "n1").wantExit(exitOK); len(again.writes()) != len(again.writes("leases")) {
		t.Errorf("a second restore wrote %v", again.writes())
	}
}

func TestRestoreLiftsSomeoneElsesCordonOnlyWhenTold(t *testing.T) {
	c := newPair(t, lab.Options{}, stoppedByDrain("tied").With(fixture.Spec(tiedToN1)), stoppedByDrain("free"))
	before := c.baseline()
	c.kubectl("cordon", "n1")
	c.vmdrain("n1").wantExit(exitOK)

	c.vmdrain("restore", "n1", "-o", "json").wantExit(exitUnrestored).wantCause("tied", report.ReasonForeignCordon).
		wantOutput("restore n1 --uncordon")
	c.wantRebootable("n1")
	c.wantHosted("n2", "free")

	c.vmdrain("restore", "n1", "--uncordon").wantExit(exitOK)
	c.wantHosted("n1", "tied")
	c.wantBaseline(before)
}

func TestRestoreLeavesAnEditedRunStrategyAlone(t *testing.T) {
	c := newPair(t, lab.Options{}, stoppedByDrain("edited"), stoppedByDrain("started"), stoppedByDrain("deleted"),
		stoppedByDrain("plain"))
	before := c.baseline()
	c.vmdrain("n1").wantExit(exitOK)
	c.kubectl("patch", "vm", "edited", "--type=merge", "-p", `{"spec":{"runStrategy":"Manual"}}`)
	c.kubectl("patch", "vm", "started", "--type=merge", "-p", `{"spec":{"runStrategy":"Always"}}`)
	c.kubectl("delete", "vm", "deleted")
	delete(before.VMs, "deleted")

	c.vmdrain("restore", "n1", "-o", "json").wantExit(exitUnrestored).wantCause("edited", report.ReasonEditedByOther).
		wantOutput("kubectl patch vm edited")
	c.wantGuests(ledger.Boot, "started", "plain")
	if strategy := *c.vm("edited").Spec.RunStrategy; strategy != "Manual" || c.node("n1").Spec.Unschedulable {
		t.Errorf("the run strategy is %s, or the node is still cordoned", strategy)
	}

	c.kubectl("patch", "vm", "edited", "--type=merge", "-p", `{"spec":{"runStrategy":"Always"}}`)
	c.vmdrain("restore", "n1").wantExit(exitOK)
	c.wantBaseline(before)
}

func TestUnreadableRecordsAreReportedAndLeftAlone(t *testing.T) {
	const damaged, newer = `{"version":1,"no`, `{"version":99,"node":"n1","intent":"hibernate"}`
	c := newPair(t, lab.Options{}, stoppedByDrain("damaged"), stoppedByDrain("newer"), stoppedByDrain("sound"))
	c.vmdrain("n1").wantExit(exitOK)
	c.kubectl("annotate", "--overwrite", "vm", "damaged", recordKey+"="+damaged)
	c.kubectl("annotate", "--overwrite", "vm", "newer", recordKey+"="+newer)
	c.Ledger.Clear()

	c.vmdrain("restore", "n1", "-o", "json").wantExit(exitUnrestored).wantOutput("is damaged", "upgrade vmdrain").
		wantCause("damaged", report.ReasonUnreadableRecord).wantCause("newer", report.ReasonUnreadableRecord)
	c.wantGuests(ledger.Boot, "sound")
	for name, want := range map[string]string{"damaged": damaged, "newer": newer} {
		if got := c.vm(name).Annotations[recordKey]; got != want {
			t.Errorf("the record of %s has become %s", name, got)
		}
	}

	c.vmdrain("n1", "--dry-run", "-o", "json").wantRefusal().wantCause("newer", report.ReasonUnreadableRecord)
	c.vmdrain("n1", "-o", "json").wantExit(exitUnrestored).wantCause("newer", report.ReasonUnreadableRecord)
	c.kubectl("annotate", "vm", "newer", recordKey+"-")
	c.vmdrain("n1").wantExit(exitOK).wantOutput("is damaged")

	c.kubectl("annotate", "node", "n2", recordKey+"="+newer)
	c.vmdrain("n2", "-o", "json").wantRefusal().wantCause("n2", report.ReasonUnreadableRecord)
}

func TestRestoreWithdrawsAHandoverWhereKubeVirtCan(t *testing.T) {
	inBothProfiles(t, func(t *testing.T, options lab.Options) {
		t.Helper()
		c := newPair(t, options, fixture.VM("a", "", fixture.Eviction(virtv1.EvictionStrategyExternal)))
		before := c.baseline()
		c.vmdrain("n1", "--stall-timeout=1s", "-o", "json").wantExit(exitIncomplete).
			wantCause("a", report.ReasonExternal)

		restore := c.vmdrain("restore", "n1").wantExit(exitOK)
		if options.Profile == virt.Legacy {
			restore.wantOutput("stays marked for evacuation")
		} else if node := c.guest("a").Status.EvacuationNodeName; node != "" {
			t.Errorf("the VMI is still marked for evacuation from %s", node)
		}
		c.wantBaseline(before)
		c.wantDowntime()
	})
}

func TestRestoreOnFailurePutsTheNodeBack(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.VM("bad", "", knob.FailedCopies.To(100).OnGuest), stoppedByDrain("patient"))
	before := c.baseline()

	c.vmdrain("n1", "--retries=0", "--restore-on-failure", "-o", "json").wantExit(exitIncomplete).
		wantCause("bad", report.ReasonMigrationFailed)
	c.wantBaseline(before)
	c.wantDowntime()
}

func TestSingleNodeClusterGoesDownAndComesBack(t *testing.T) {
	inBothProfiles(t, func(t *testing.T, options lab.Options) {
		t.Helper()
		c := newCluster(t, options)
		c.add(fixture.Node("n1", fixture.ControlPlane()), fixture.KubeVirtComponents())
		vms, names := everyRunStrategy(func(name string) *fixture.Guest { return fixture.VM(name, "") })
		c.add(append(vms, fixture.StatefulSet("web", 2), fixture.Budget("web"))...)
		before := c.baseline()

		c.vmdrain("n1").wantRefusal().wantOutput("--unmovable=stop")
		evictions := c.vmdrain("n1", "--unmovable=stop").wantExit(exitOK).writes("pods/eviction")
		c.wantRebootable("n1")
		c.wantBudgetsAsIn(before)
		if !slices.IsSortedFunc(evictions, func(a, b controlplane.Request) int {
			return strings.Compare(a.Namespace, b.Namespace)
		}) {
			t.Errorf("KubeVirt did not go last: %v", evictions)
		}

		c.vmdrain("restore", "n1").wantExit(exitOK)
		c.wantBaseline(before)
		c.wantHosted("n1", names...)
		c.wantDowntime(names...)
	})
}
