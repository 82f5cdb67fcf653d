package e2e

import (
	"maps"
	"slices"
	"testing"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
)

// sweptHolds is the kind of write that releases a hold.
const sweptHolds = "delete poddisruptionbudgets vmdrain-hold-*"

// sweptAssist lists the writes that only assist makes, in a drain that has nothing else to do.
func sweptAssist() sweptCommand {
	return sweptCommand{name: "assist", args: []string{"assist"}, writes: map[string]int{
		"patch nodes n1":                      7,
		"create poddisruptionbudgets":         2,
		sweptHolds:                            2,
		"patch virtualmachines manual":        2,
		"update virtualmachines/start manual": 1,
	}}
}

// TestCrashSweepOfAssist kills it, or loses a reply, while another tool evicts a VM. A second copy carries on.
func TestCrashSweepOfAssist(t *testing.T) {
	t.Parallel()
	for _, k := range sample(t, sweepCases(sweptAssist()), 3) {
		t.Run(k.String(), func(t *testing.T) { runAssisted(t, k.target, k.fault) })
	}
}

func TestCrashSweepKnowsEveryWriteOfAssist(t *testing.T) {
	landed := runAssisted(t, sweptWrite{}, replyLost)
	for _, kind := range []string{"create leases", "delete leases vmdrain-n1", "create events"} {
		delete(landed, kind) // They are those of any drain and restore.
	}
	wantNoDiff(t, "the writes", landed, sweptAssist().writes)
}

// A supervisedAssist starts another copy of assist when one has died, as a Deployment would.
type supervisedAssist struct {
	c       *cluster
	current *run
}

// await waits for a condition, and meanwhile replaces a copy that dies.
func (a *supervisedAssist) await(what string, holds func() bool) {
	a.c.t.Helper()
	a.c.eventually(what, func() bool {
		a.replaceIfDead()
		return holds()
	})
}

func (a *supervisedAssist) replaceIfDead() {
	a.c.t.Helper()
	if !a.current.hasEnded() {
		return
	}
	a.c.shortenLock()
	a.current = a.c.assist()
}

// runAssisted plays kured's maintenance of n1, with a fault on one of assist's writes. It returns how many
// writes of each kind landed.
func runAssisted(t *testing.T, target sweptWrite, what fault) map[string]int {
	t.Helper()
	c := newPair(t, lab.Options{}, evictableVM("manual", virtv1.RunStrategyManual))
	before := c.baseline()
	c.add(kuredDaemonSet())
	c.addOn("n1", evictableVM("blocker", virtv1.RunStrategyAlways).With(fixture.Annotated(onDrain, "block")))
	c.Ledger.Clear()
	through, faults := c.proxied()
	injector := newFaultInjector(through.command("assist"), target, what)
	faults.SetHook(injector.hook)
	assist := &supervisedAssist{c: c, current: injector.run.start()}

	c.kubectl("annotate", "node", "n1", kuredMark)
	assist.await("the VM is noted", func() bool { return c.node("n1").Annotations[noteKey] != "" })
	c.kuredLocks("n1")
	assist.await("a VM has been released, or the fault has come", func() bool {
		injector.mu.Lock()
		defer injector.mu.Unlock()
		return injector.landed[sweptHolds] > 0 || injector.injected
	})
	assist.await("only the blocker is held", func() bool { return slices.Equal(c.heldVMs(), []string{"blocker"}) })
	c.kubectl("cordon", "n1")
	assist.await("the VM is evicted", func() bool { return c.tryToEvictLauncher("manual") == nil })
	assist.await("the VM runs again", func() bool {
		return c.running()["manual"] == "n2" && c.vm("manual").Annotations[recordKey] == ""
	})
	if err := c.tryToEvictLauncher("blocker"); err == nil {
		t.Error("the VM that was held has been evicted")
	}
	c.kubectl("delete", "vm", "blocker")
	assist.await("the node is drained", func() bool {
		return c.node("n1").Labels["remediation.medik8s.io/exclude-from-remediation"] != ""
	})
	c.kubectl("patch", "node", "n1", "-p",
		`{"metadata":{"annotations":{"weave.works/kured-reboot-in-progress":null}},"spec":{"unschedulable":false}}`)
	c.kuredLocks()
	assist.await("no record is left", func() bool { return c.editables().Nodes["n1"].Record == "" })
	assist.await("no hold is left", func() bool { return len(c.heldVMs()) == 0 })
	assist.await("no lock is left", func() bool { return len(c.locks()) == 0 })

	c.wantBaseline(before)
	c.wantGuests(ledger.Boot, "manual")
	injector.mu.Lock()
	defer injector.mu.Unlock()
	if target.nth > 0 && !injector.injected {
		t.Errorf("it never came to the write %v", target)
	}
	return maps.Clone(injector.landed)
}

// TestCrashSweepOfARestoreOfHolds kills the restore that releases what a killed assist has left held.
func TestCrashSweepOfARestoreOfHolds(t *testing.T) {
	t.Parallel()
	restore := sweptCommand{sweptRestore().name, sweptRestore().args, map[string]int{sweptHolds: 1}}
	for _, k := range sample(t, sweepCases(restore), 1) {
		t.Run(k.String(), func(t *testing.T) {
			c := newPair(t, lab.Options{}, evictableVM("bare", virtv1.RunStrategyAlways).Bare())
			s := sweep{c, c.baseline()}
			assist := c.assist()
			c.kubectl("annotate", "node", "n1", "talos.dev/cordoned=true")
			assist.awaitStderr("noted what runs on it")
			assist.kill()
			c.kubectl("annotate", "node", "n1", "talos.dev/cordoned-")
			wantNoDiff(t, "the VMs that are held", c.heldVMs(), []string{"bare"})

			s.runWithFault(restore, k.target, k.fault)
			c.vmdrain("restore", "n1").wantExit(exitOK)
			c.wantBaseline(s.before)
		})
	}
}
