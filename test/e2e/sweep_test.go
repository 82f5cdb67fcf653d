package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/virt"
)

const sweepSample = 12

// racingStart may not be needed: KubeVirt also starts that VM by itself.
const racingStart = "update virtualmachines/start stop-rerun"

const (
	shutdownLock = "vmdrain.shutdowns"
	// rollLock begins the name of a roll's Lease. The rest is random.
	rollLock = "vmdrain.roll-"
)

// A sweptCommand is a command, and how many writes of each kind it makes.
type sweptCommand struct {
	// name begins the names of the cases. Those of a "drain" are also run again after a kill.
	name   string
	args   []string
	writes map[string]int
}

func sweptDrain() sweptCommand {
	return sweptCommand{"drain", []string{"n1", "--unmovable=stop", "--taint=maintenance=yes:NoExecute"},
		map[string]int{
			"create leases": 4, "delete leases vmdrain-n1": 1, "delete leases " + shutdownLock: 3, "patch nodes n1": 2,
			"create events": 8,
			"create virtualmachineinstancemigrations": 1,
			"patch virtualmachines restart-always":    2, "update virtualmachines/restart restart-always": 1,
			"patch virtualmachines restart-manual": 2, "update virtualmachines/restart restart-manual": 1,
			"patch virtualmachines stop-rerun": 1, "patch virtualmachines stop-manual": 1,
			"patch virtualmachines stop-running": 1,
			"patch poddisruptionbudgets solo":    2, "create pods/eviction solo-0": 1,
		}}
}

func sweptRestore() sweptCommand {
	return sweptCommand{"restore", []string{"restore", "n1"}, map[string]int{
		"create leases": 1, "delete leases vmdrain-n1": 1, "patch nodes n1": 2, "create events": 1,
		"patch virtualmachines stop-rerun": 2, "patch virtualmachines stop-manual": 2,
		"patch virtualmachines stop-running":       2,
		"update virtualmachines/start stop-manual": 1, racingStart: 1,
	}}
}

// A sweep is the cluster of one case, and its state before any command.
type sweep struct {
	*cluster
	before baseline
}

// newSweep has a node whose drain migrates, restarts and stops VMs, and relaxes a budget.
func newSweep(t *testing.T) sweep {
	t.Helper()
	c := newPair(t, lab.Options{}, fixture.VM("migrate", ""),
		fixture.VM("restart-always", "", fixture.Eviction(virtv1.EvictionStrategyNone)),
		fixture.VM("restart-manual", "", fixture.Eviction(virtv1.EvictionStrategyNone)).
			RunStrategy(virtv1.RunStrategyManual),
		unmovableVM("stop-rerun").RunStrategy(virtv1.RunStrategyRerunOnFailure),
		unmovableVM("stop-manual").RunStrategy(virtv1.RunStrategyManual),
		unmovableVM("stop-running").Running(true),
		fixture.StatefulSet("solo", 1), fixture.Budget("solo"))
	return sweep{c, c.baseline()}
}

// runWithFault runs a command with a fault, and returns the writes that landed.
func (s sweep) runWithFault(command sweptCommand, target sweptWrite, what fault) map[string]int {
	s.t.Helper()
	return s.runWithFaultAndExitCode(exitOK, command, target, what)
}

// runWithFaultAndExitCode is runWithFault for a command that has another exit code if it survives.
func (s sweep) runWithFaultAndExitCode(code int, command sweptCommand, target sweptWrite, what fault) map[string]int {
	s.t.Helper()
	through, faults := s.proxied()
	injector := newFaultInjector(through.command(command.args...), target, what)
	faults.SetHook(injector.hook)
	ended := injector.run.start().wait()

	injector.mu.Lock()
	defer injector.mu.Unlock()
	expected := target.nth > 0 && target.kind != racingStart
	if expected && !injector.injected {
		s.t.Errorf("the run never came to the write %v", target)
	}
	if injector.injected && what != replyLost {
		ended.wantExit(exitKilled)
		s.shortenLock()
	} else {
		ended.wantExit(code)
	}
	return injector.landed
}

// shortenLock makes a dead run's locks expire after a second, so that the next run need not wait long.
func (c *cluster) shortenLock() {
	c.t.Helper()
	patch := []byte(`{"spec":{"leaseDurationSeconds":1}}`)
	for _, name := range c.locks() {
		_, err := c.Kube.CoordinationV1().Leases("kube-node-lease").
			Patch(c.t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
		if !apierrors.IsNotFound(err) {
			c.must(err)
		}
	}
}

// runToSuccess runs a command with no fault, and wants it to succeed.
func (s sweep) runToSuccess(command sweptCommand) {
	s.t.Helper()
	s.vmdrain(command.args...).wantExit(exitOK)
}

func (s sweep) checkDrained() {
	s.t.Helper()
	s.wantRebootable("n1")
	s.wantBudgetsAsIn(s.before)
	s.wantHosted("n2", "migrate", "restart-always", "restart-manual")
	s.wantGuests(ledger.Copy, "migrate")
	s.wantGuests(ledger.Boot, "restart-always", "restart-manual")
	s.wantDowntime("restart-always", "restart-manual", "stop-rerun", "stop-manual", "stop-running")
}

func (s sweep) checkRestored() {
	s.t.Helper()
	s.wantBaseline(s.before)
	if running := s.running(); len(running) != len(s.before.VMs) {
		s.t.Errorf("only these VMs run: %v", running)
	}
	down := slices.DeleteFunc(slices.Compact(s.Ledger.Shutdowns().VMs()), func(name string) bool {
		return name == "migrate"
	})
	s.wantDowntime(down...)
	s.wantGuests(ledger.Boot, down...)
	if copies := s.Ledger.Copies(); len(copies) > 1 {
		s.t.Errorf("more than one migration: %v", copies)
	}
	s.wantNoMigrationLeft()
}

// A sweepCase is a fault at one write of a command, and what the user does next.
type sweepCase struct {
	command sweptCommand
	target  sweptWrite
	fault   fault
	// drainAgain repeats a killed command before the restore.
	drainAgain bool
}

func (k sweepCase) String() string {
	name := fmt.Sprintf("%s %s %s %d",
		k.command.name, k.fault, strings.ReplaceAll(k.target.kind, "/", " "), k.target.nth)
	if k.drainAgain {
		name += " and run again"
	}
	return name
}

func (k sweepCase) run(t *testing.T) {
	s := newSweep(t)
	restoring := k.command.name == sweptRestore().name
	if restoring {
		s.runToSuccess(sweptDrain())
	}
	s.runWithFault(k.command, k.target, k.fault)
	if k.drainAgain {
		s.runToSuccess(sweptDrain())
	}
	survived := k.fault == replyLost
	drainHasEnded := k.drainAgain || !restoring && survived
	if drainHasEnded {
		s.checkDrained()
	}
	restoreHasEnded := restoring && survived
	if !restoreHasEnded {
		s.runToSuccess(sweptRestore())
	}
	s.checkRestored()
}

// sweepCases returns every fault at every write of the commands.
func sweepCases(commands ...sweptCommand) []sweepCase {
	var cases []sweepCase
	for _, command := range commands {
		for _, kind := range slices.Sorted(maps.Keys(command.writes)) {
			for i := range command.writes[kind] {
				for _, what := range allFaults() {
					k := sweepCase{command: command, target: sweptWrite{kind, i + 1}, fault: what}
					cases = append(cases, k)
					k.drainAgain = command.name == sweptDrain().name && what != replyLost
					if k.drainAgain {
						cases = append(cases, k)
					}
				}
			}
		}
	}
	return cases
}

// TestCrashSweep injects every fault at every write of a drain and of its restore.
func TestCrashSweep(t *testing.T) {
	t.Parallel()
	for _, k := range sample(t, sweepCases(sweptDrain(), sweptRestore()), sweepSample) {
		t.Run(k.String(), k.run)
	}
}

// wantEveryWriteKnown runs a command with no fault, and compares its writes with those that are swept.
func (s sweep) wantEveryWriteKnown(command sweptCommand) {
	s.t.Helper()
	landed := s.runWithFault(command, sweptWrite{}, replyLost)
	// A shutdown that meets a conflict is tried again, under the lock.
	if again := landed["delete leases "+shutdownLock] - command.writes["delete leases "+shutdownLock]; again > 0 {
		landed["delete leases "+shutdownLock] -= again
		landed["create leases"] -= again
	}
	delete(landed, racingStart)
	delete(command.writes, racingStart)
	if !maps.Equal(landed, command.writes) {
		s.t.Errorf("%s makes the writes\n%v\nbut the sweep covers\n%v", command.name, landed, command.writes)
	}
}

func TestCrashSweepKnowsEveryWrite(t *testing.T) {
	s := newSweep(t)
	s.wantEveryWriteKnown(sweptDrain())
	s.checkDrained()
	s.wantEveryWriteKnown(sweptRestore())
	s.checkRestored()
}

// TestCrashSweepOfAWithdrawal injects every fault at the two writes that withdraw a stuck evacuation.
func TestCrashSweepOfAWithdrawal(t *testing.T) {
	t.Parallel()
	command := sweptCommand{name: "drain", args: []string{"n1", "--unmovable=stop", "--stall-timeout=8s"}}
	for _, write := range []string{
		"update virtualmachineinstances/evacuate/cancel hopeless", "delete virtualmachineinstancemigrations",
	} {
		for _, what := range allFaults() {
			t.Run(fmt.Sprint(what, " ", strings.Fields(write)[0]), func(t *testing.T) {
				c := newStuckEvacuation(t, virt.Current)
				s := sweep{c, c.baseline()}
				target := sweptWrite{write, 1}
				if strings.HasPrefix(write, "delete") {
					target.kind += " " + c.migrations()[0].Name
				}
				s.runWithFault(command, target, what)
				s.runToSuccess(command)
				s.wantRebootable("n1")
				s.runToSuccess(sweptRestore())
				s.wantBaseline(s.before)
				s.wantDowntime("hopeless")
			})
		}
	}
}

// TestCrashSweepOfATakeOver injects every fault at the taking of a live run's lock, and at that run's
// answer that it has stopped.
func TestCrashSweepOfATakeOver(t *testing.T) {
	t.Parallel()
	takeOver := sweptCommand{name: "restore", args: []string{"restore", "n1", "--take-over"}}
	for _, write := range []string{"update leases vmdrain-n1", "patch leases vmdrain-n1"} {
		for _, what := range allFaults() {
			t.Run(fmt.Sprint(what, " ", strings.Fields(write)[0]), func(t *testing.T) {
				c := newPair(t, lab.Options{}, busyVM("busy"))
				s := sweep{c, c.baseline()}
				target := sweptWrite{write, 1}
				through, faults := c.proxied()
				first := newFaultInjector(through.command("n1"), sweptWrite{}, what)
				if strings.HasPrefix(write, "patch") {
					first.target = target
					target = sweptWrite{}
				}
				faults.SetHook(first.hook)
				first.run.start()
				c.eventually("the copy has begun", func() bool { return len(c.Ledger.Copies()) > 0 })
				s.runWithFault(takeOver, target, what)
				s.runToSuccess(takeOver)
				code := first.run.wait().code
				stopped := code == exitIncomplete || code == exitKilled
				hadFault := first.target.nth > 0
				if !stopped || first.injected != hadFault {
					t.Errorf("the first run exits with %d; the fault was injected: %v", code, first.injected)
				}
				s.wantBaseline(s.before)
				s.wantHosted("n1", "busy")
			})
		}
	}
}

// TestCrashSweepOfBringBack injects every fault at the writing of the list of VMs that are away,
// and at its removal.
func TestCrashSweepOfBringBack(t *testing.T) {
	t.Parallel()
	bringBack := sweptCommand{name: "restore", args: []string{"restore", "n1", "--bring-back"}}
	for _, what := range allFaults() {
		t.Run(string(what), func(t *testing.T) {
			c := newPair(t, lab.Options{}, fixture.VM("a", ""))
			s := sweep{c, c.baseline()}
			s.runToSuccess(sweptDrain())
			s.runWithFault(sweptRestore(), sweptWrite{"patch nodes n1", 2}, what)
			s.runToSuccess(sweptRestore())
			s.runWithFault(bringBack, sweptWrite{"patch nodes n1", 1}, what)
			s.runToSuccess(bringBack)
			s.wantBaseline(s.before)
			s.wantHosted("n1", "a")
			if list := c.node("n1").Annotations["vmdrain.io/away"]; list != "" {
				t.Errorf("the list is left: %s", list)
			}
		})
	}
}
