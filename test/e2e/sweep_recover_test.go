package e2e

import (
	"maps"
	"testing"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
)

func newDeadSweep(t *testing.T) sweep {
	t.Helper()
	c := newPair(t, lab.Options{}, manualVM("manual"))
	c.add(fixture.VM("bystander", "", fixture.LikePod(fixture.Selects("kubernetes.io/hostname", "n2"))).
		RunStrategy(virtv1.RunStrategyRerunOnFailure))
	s := sweep{c, c.baseline()}
	c.powerOff()
	return s
}

func sweptRecover() sweptCommand {
	return sweptCommand{sweptDrain().name, []string{"recover", "n1", "--powered-off"}, map[string]int{
		"create leases": 1, "delete leases vmdrain-n1": 1, "patch nodes n1": 2, "create events": 1,
		"patch virtualmachines manual": 2, "update virtualmachines/start manual": 1,
	}}
}

func sweptUnfencing() sweptCommand {
	return sweptCommand{sweptRestore().name, sweptRestore().args, map[string]int{"patch nodes n1": 2}}
}

func (k sweepCase) runDead(t *testing.T) {
	s := newDeadSweep(t)
	restoring := k.command.name == sweptRestore().name
	if !restoring {
		s.sabotage(k.command, k.victim, k.mishap)
	}
	if restoring || k.drainAgain {
		s.finish(sweptRecover())
		s.wantHosted("n2", "manual", "bystander")
	}
	// A VM that no recovery has noted is lost in the reboot like any other.
	noted := s.node("n1").Annotations[noteKey] != ""
	s.powerOn()
	s.eventually("n1 is back", func() bool {
		return knob.Text(knob.Reboot).Of(s.node("n1")) == "" && s.running()["manual"] != "n1"
	})
	if restoring {
		s.sabotage(k.command, k.victim, k.mishap)
	}
	s.finish(sweptRestore())
	s.wantBaseline(s.before)
	if noted {
		s.wantGuests(ledger.Boot, "manual")
	}
}

// TestCrashSweepOfARecovery brings every mishap on every write of a recovery, and on the lifting of its taint.
func TestCrashSweepOfARecovery(t *testing.T) {
	t.Parallel()
	for _, k := range sample(t, sweepCases(sweptRecover(), sweptUnfencing()), 3) {
		t.Run(k.String(), k.runDead)
	}
}

func TestCrashSweepKnowsEveryWriteOfARecovery(t *testing.T) {
	newDeadSweep(t).wantEveryWriteKnown(sweptRecover())
}

// sweptAssist lists the writes that only assist makes, in a drain that has nothing else to do.
func sweptAssist() sweptCommand {
	return sweptCommand{
		"assist",
		[]string{"assist"},
		map[string]int{
			"patch nodes n1":                      7,
			"patch virtualmachines manual":        2,
			"update virtualmachines/start manual": 1,
		},
	}
}

// TestCrashSweepOfAssist kills it, or loses a reply, while another tool evicts a VM. A second copy carries on.
func TestCrashSweepOfAssist(t *testing.T) {
	t.Parallel()
	for _, k := range sample(t, sweepCases(sweptAssist()), 3) {
		t.Run(k.String(), func(t *testing.T) { runAssisted(t, k.victim, k.mishap) })
	}
}

func TestCrashSweepKnowsEveryWriteOfAssist(t *testing.T) {
	landed := runAssisted(t, sweptWrite{}, replyLost)
	for _, kind := range []string{"create leases", "delete leases vmdrain-n1", "create events"} {
		delete(landed, kind) // They are those of any drain and restore.
	}
	wantNoDiff(t, "the writes", landed, sweptAssist().writes)
}

func runAssisted(t *testing.T, victim sweptWrite, what mishap) map[string]int {
	t.Helper()
	c := newPair(t, lab.Options{}, evictableVM("manual", virtv1.RunStrategyManual), fixture.Pod("blocker", ""))
	before := c.baseline()
	through, faults := c.proxied()
	fault := &saboteur{victim: victim, mishap: what, run: through.command("assist"), landed: map[string]int{}}
	faults.SetHook(fault.hook)
	assist := fault.run.start()
	await := func(what string, holds func() bool) {
		t.Helper()
		c.eventually(what, func() bool {
			select {
			case <-assist.process.Done():
				c.shortenLock()
				assist = c.assist()
			default:
			}
			return holds()
		})
	}
	c.kubectl("annotate", "node", "n1", kuredMark)
	await("the VM is noted", func() bool { return c.node("n1").Annotations[noteKey] != "" })
	c.kubectl("cordon", "n1")
	c.evictLauncher("manual")
	await("the VM runs again", func() bool {
		return c.running()["manual"] == "n2" && c.vm("manual").Annotations[recordKey] == ""
	})
	c.kubectl("delete", "pod", "blocker")
	await("the node is drained", func() bool {
		return c.node("n1").Labels["remediation.medik8s.io/exclude-from-remediation"] != ""
	})
	c.kubectl("patch", "node", "n1", "-p",
		`{"metadata":{"annotations":{"weave.works/kured-reboot-in-progress":null}},"spec":{"unschedulable":false}}`)
	await("no record is left", func() bool { return c.editables().Nodes["n1"].Record == "" })
	c.wantBaseline(before)
	c.wantGuests(ledger.Boot, "manual")
	fault.mu.Lock()
	defer fault.mu.Unlock()
	if victim.nth > 0 && !fault.struck {
		t.Errorf("it never came to the write %v", victim)
	}
	return maps.Clone(fault.landed)
}
