package e2e

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/drain"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/proxy"
)

func (c *cluster) status() (status report.Status) {
	c.t.Helper()
	c.must(json.Unmarshal([]byte(c.vmdrain("status", "-o", "json").wantExit(exitOK).stdout), &status))
	return status
}

// wantStates takes "n1 draining, n2 cordoned".
func (c *cluster) wantStates(want string) report.Status {
	c.t.Helper()
	status := c.status()
	var states []string
	for _, n := range status.Nodes {
		states = append(states, n.Name+" "+string(n.State))
	}
	if got := strings.Join(states, ", "); got != want {
		c.t.Fatalf("got the states %q, want %q", got, want)
	}
	return status
}

func TestStatusFollowsAMaintenance(t *testing.T) {
	c := newPair(t, lab.Options{}, busyVM("busy"), stoppedByDrain("tied"))
	c.add(fixture.Node("n3", fixture.Cordoned()))
	watch := c.command("status", "-w").start()
	shown := func(fragment string) {
		t.Helper()
		c.eventually("the watch shows "+fragment, func() bool {
			return strings.Contains(watch.stdout.String(), fragment)
		})
	}
	shown("n3 was cordoned by someone else")

	first := c.command("n1", "--reason=new DIMMs").start()
	shown("VM default/busy")
	n := c.wantStates("n1 draining, n3 cordoned").Nodes[0]
	saysWhoAndWhy := n.User == "tester" && n.Reason == "new DIMMs" && strings.Contains(n.Holder, "tester on")
	saysHowFar := n.Since != nil && n.VMsLeft == 2 && len(n.Migrations) == 1
	if !saysWhoAndWhy || !saysHowFar {
		t.Errorf("got %+v", n)
	}
	first.kill()
	c.shortenLock()
	shown("n1 is NOT drained")
	c.wantStates("n1 interrupted, n3 cordoned")

	c.letCopyEnd("busy")
	c.vmdrain("n1").wantExit(exitOK)
	shown("n1 is drained.")
	client, err := drain.NewClient(c.Tester().Config())
	c.must(err)
	status, err := client.Status(t.Context(), drain.Nodes{Names: []string{"n1", "n2"}})
	c.must(err)
	if len(status.Nodes) != 1 || status.Nodes[0].State != report.StateDrained || len(status.Nodes[0].Off) != 1 {
		t.Errorf("the library says %+v", status)
	}
	c.vmdrain("check", "n1").wantExit(exitOK).wantOutput("in maintenance")

	c.kubectl("uncordon", "n1")
	c.wantStates("n1 forgotten, n3 cordoned")
	c.vmdrain("restore", "n1").wantExit(exitOK)
	c.wantStates("n3 cordoned")
	watch.signal(os.Interrupt)
	watch.wait().wantExit(exitOK)
}

func TestRestoreTakesOverFromALiveDrain(t *testing.T) {
	c := newPair(t, lab.Options{}, busyVM("busy"), stoppedByDrain("tied"))
	before := c.baseline()
	colleague := c.asAccountWith("testdata/released-rbac.yaml")
	first := colleague.command("n1", "--restore-on-failure").start()
	c.eventually("the copy has begun", func() bool { return len(c.Ledger.Copies()) > 0 })

	c.vmdrain("restore", "n1").wantExit(exitIncomplete).wantOutput("--take-over")
	colleague.vmdrain("restore", "n1", "--take-over").wantExit(exitOK).wantNothingForbidden(unreleasedLists()...)
	first.wait().wantExit(exitIncomplete).wantOutput("taken over by system:serviceaccount:vmdrain:vmdrain on")
	c.wantBaseline(before)
	c.wantHosted("n1", "busy", "tied")
	c.wantDowntime()
	c.wantStates("")
}

func TestATakeOverEndsARollsCommand(t *testing.T) {
	f := newFleet(t, 1, 2)
	marks := filepath.Join(t.TempDir(), "marks")
	// The command takes longer to stop than a silent run is waited for.
	onTerm := "sleep 17; kubectl get node n1 -o jsonpath={.spec.unschedulable} >" + marks + "; exit 1"
	roll := f.roll("trap '"+onTerm+"' TERM; while :; do sleep 0.1; done", "--id=may", "--max-failures=1").start()
	f.eventually("the command runs", func() bool {
		_, err := os.Stat(f.journal)
		return err == nil
	})
	status := f.wantStates("n1 drained")
	wantNoDiff(t, "the rolls", status.Rolls,
		[]report.RollStatus{{ID: "may", Total: 2, Current: []string{"n1"}, Live: true}})
	if !strings.Contains(status.Nodes[0].Holder, "node 1 of 2 of a roll") {
		t.Errorf("got %+v", status)
	}

	f.vmdrain("restore", "n1", "--take-over").wantExit(exitOK)
	roll.wait().wantExit(exitIncomplete).wantOutput("taken over by")
	f.wantMaintained("n1") // Whoever takes a node over wants the roll to stop, whatever failures it allows.
	if cordoned, err := os.ReadFile(marks); string(cordoned) != "true" {
		t.Errorf("the command did not end before the node was put back: %q, %v", cordoned, err)
	}
}

func TestARunKeepsToItsApprovedPlanAndReportsItsTimes(t *testing.T) {
	none := fixture.Eviction(virtv1.EvictionStrategyNone)
	c := newPair(t, lab.Options{}, fixture.VM("known", "", none),
		fixture.VM("moves", "", knob.CopyTime.To(time.Second).OnGuest))
	approved := filepath.Join(t.TempDir(), "plan.json")
	c.must(os.WriteFile(approved, []byte(c.vmdrain("n1", "--dry-run", "-o", "json").wantExit(exitOK).stdout), 0o600))
	c.addOn("n1", fixture.VM("newcomer", "", none), fixture.Deployment("solo", 1), fixture.Budget("solo"))

	c.vmdrain("n1", "--approved="+approved, "-o", "json").wantRefusal().
		wantCause("newcomer", report.ReasonNotApproved).wantOutput("does not open it")
	c.vmdrain("n1", "--stop-vm=default/typo").wantExit(exitError).wantNoWritesTo()
	c.vmdrain("plan", "n1").wantExit(exitError).wantOutput("kubectl vmdrain n1 --dry-run").wantNoWritesTo()
	c.kubectl("delete", "pdb", "solo")
	r := c.vmdrain("n1", "--approved="+approved, "--migrate-all", "-o", "json").wantExit(exitOK).report()
	c.wantDowntime()
	describesRun := r.User == "tester" && r.FinishedAt.After(r.StartedAt) && r.Estimate.Basis != ""
	memoryMoved := r.Memory[0].AfterBytes == 0 && r.Memory[1].AfterBytes > r.Memory[1].BeforeBytes
	if !describesRun || !memoryMoved {
		t.Errorf("got %+v", r)
	}
	for _, vm := range r.Nodes[0].VMs {
		tooShort := vm.Seconds <= 0 || vm.Name == "moves" && vm.Seconds < 1
		outsideRun := vm.StartedAt.Before(r.StartedAt) || vm.FinishedAt.After(r.FinishedAt)
		if tooShort || outsideRun {
			t.Errorf("got %+v", vm)
		}
	}
	c.vmdrain("restore", "n1").wantExit(exitOK)
	basis := c.vmdrain("n2", "--dry-run", "-o", "json").wantExit(exitOK).report().Estimate.Basis
	if !strings.Contains(basis, "3 earlier migrations") {
		t.Errorf("the basis is %q", basis)
	}
}

func TestARollKeepsToItsLimitOfShutdowns(t *testing.T) {
	f := newFleet(t, 0, 0)
	f.addOn("n1", stoppedByDrain("a"))
	f.addOn("n2", fixture.VM("b", "", fixture.Eviction(virtv1.EvictionStrategyNone)))
	f.roll("true", "--no-reboot", "--max-shutdowns=1").start().wait().wantExit(exitBlocked).
		wantOutput("--max-shutdowns=2")
	f.wantMaintained()
	r := f.roll("true", "--no-reboot", "--max-shutdowns=2").start().wait().wantExit(exitOK).report()
	first := r.Nodes[0].Timeline
	second := r.Nodes[1].Timeline
	if last := first[len(first)-1]; r.User != "tester" || last.Stage != report.StageMaintain ||
		second[0].Start < last.End {
		t.Errorf("got %+v and %+v, by %q", first, second, r.User)
	}
}

func TestVMsStopAndStartInTheirOrder(t *testing.T) {
	ranked := func(name, order string) *fixture.Guest {
		return stoppedByDrain(name).With(fixture.Annotated("vmdrain.io/order", order),
			knob.ShutdownTime.To(200*time.Millisecond).OnGuest)
	}
	c := newPair(t, lab.Options{}, ranked("app", "3"), ranked("dc", "-1"), ranked("sql", "2"))
	c.Ledger.Clear()
	c.vmdrain("n1").wantExit(exitOK)
	c.vmdrain("restore", "n1").wantExit(exitOK)
	var story []string
	for _, entry := range slices.Concat(c.Ledger.Shutdowns(), c.Ledger.Boots()) {
		story = append(story, entry.VM)
	}
	wantNoDiff(t, "the shutdowns and boots", story, []string{"app", "sql", "dc", "dc", "sql", "app"})
}

func TestAResumedRollCountsItsEarlierShutdowns(t *testing.T) {
	f := newFleet(t, 0, 2)
	f.addOn("n1", stoppedByDrain("a"))
	f.roll(`test "$VMDRAIN_NODE" = n1`, "--id=may", "--no-reboot", "--max-shutdowns=1").start().wait().
		wantExit(exitIncomplete)
	f.vmdrain("restore", "n2").wantExit(exitOK)
	f.addOn("n2", fixture.VM("b", "", fixture.Eviction(virtv1.EvictionStrategyNone)))
	f.roll("true", "--id=may", "--no-reboot", "--max-shutdowns=1").start().wait().wantExit(exitBlocked).
		wantOutput("default/a, default/b")
}

func TestAWatchSaysWhenItIsOutOfDate(t *testing.T) {
	c := newPair(t, lab.Options{})
	through, faults := c.proxied()
	watch := through.command("status", "-w").start()
	shown := func(fragment string) {
		t.Helper()
		c.eventually("the watch shows "+fragment, func() bool {
			return strings.Contains(watch.stdout.String(), fragment)
		})
	}
	shown("No node is out")
	faults.SetHook(func(context.Context, proxy.Request) proxy.Action { return proxy.Drop() })
	shown("cannot reach the API server")
	c.kubectl("cordon", "n2")
	faults.SetHook(func(context.Context, proxy.Request) proxy.Action { return proxy.Pass() })
	shown("n2 was cordoned")
}
