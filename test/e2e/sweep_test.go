package e2e

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/proxy"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/virt"
)

const sweepSample = 12

// A sweptWrite is the nth write of its kind to succeed. A plain count of
// requests would shift with every conflict and every renewal of the lock.
type sweptWrite struct {
	kind string
	nth  int
}

// racingStart may not be needed: KubeVirt also starts that VM by itself.
const racingStart = "update virtualmachines/start stop-rerun"

const (
	shutdownLock = "vmdrain.shutdowns"
	// rollLock begins the name of a roll's Lease. The rest is random.
	rollLock = "vmdrain.roll-"
)

// A sweptCommand is a command, and how many writes of each kind it makes.
type sweptCommand struct {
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

// A mishap is what befalls a write.
type mishap string

const (
	killedBefore mishap = "killed before"
	killedAfter  mishap = "killed after"
	replyLost    mishap = "reply lost to"
)

// A saboteur counts a run's writes, and brings a mishap on one of them.
type saboteur struct {
	victim sweptWrite
	mishap mishap
	run    *run

	mu     sync.Mutex
	landed map[string]int
	struck bool
}

// kindOf puts a star for the random end of a name.
func kindOf(write proxy.Request) string {
	for resource, prefixes := range map[string][]string{
		"leases":                           {rollLock},
		"migrationpolicies":                {"vmdrain-"},
		"pods":                             {"web-", "virt-launcher-writer-"},
		"virtualmachineinstancemigrations": {"vmdrain-idle-"},
	} {
		for _, prefix := range prefixes {
			if strings.HasPrefix(write.Resource, resource) && strings.HasPrefix(write.Name, prefix) {
				write.Name = prefix + "*"
			}
		}
	}
	return strings.TrimSpace(write.Verb + " " + write.Resource + " " + write.Name)
}

func (s *saboteur) hook(_ context.Context, request proxy.Request) proxy.Action {
	if !request.IsWrite() {
		return proxy.Pass()
	}
	kind := kindOf(request)
	return func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if renewal := request.Resource == "leases" && r.Header.Get("Content-Type") == string(types.JSONPatchType); renewal {
			forward.ServeHTTP(w, r)
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		due := !s.struck && s.victim == sweptWrite{kind, s.landed[kind] + 1}
		reply := httptest.NewRecorder()
		if !due || s.mishap != killedBefore {
			forward.ServeHTTP(reply, r)
			if reply.Code < http.StatusMultipleChoices {
				s.landed[kind]++
			} else {
				due = false
			}
		}
		if due {
			s.struck = true
			if s.mishap != replyLost {
				s.run.kill()
			}
			proxy.Drop()(w, r, forward)
		}
		maps.Copy(w.Header(), reply.Header())
		w.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(w) // It fails only if the client has gone.
	}
}

// A sweep is a node whose drain migrates, restarts, stops and relaxes.
type sweep struct {
	*cluster
	before baseline
}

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

// sabotage runs a command with a mishap, and returns the writes that landed.
func (s sweep) sabotage(command sweptCommand, victim sweptWrite, what mishap) map[string]int {
	s.t.Helper()
	return s.sabotageRunThatExits(exitOK, command, victim, what)
}

// sabotageRunThatExits is sabotage for a command that has another exit code if it survives.
func (s sweep) sabotageRunThatExits(code int, command sweptCommand, victim sweptWrite, what mishap) map[string]int {
	s.t.Helper()
	through, faults := s.proxied()
	fault := &saboteur{victim: victim, mishap: what, run: through.command(command.args...), landed: map[string]int{}}
	faults.SetHook(fault.hook)
	ended := fault.run.start().wait()

	fault.mu.Lock()
	defer fault.mu.Unlock()
	if !fault.struck && victim.nth > 0 && victim.kind != racingStart {
		s.t.Errorf("the run never came to the write %v", victim)
	}
	if fault.struck && what != replyLost {
		ended.wantExit(exitKilled)
		s.shortenLock()
	} else {
		ended.wantExit(code)
	}
	return fault.landed
}

// shortenLock spares the next run most of the wait for the silence of a dead run's locks.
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

func (s sweep) finish(command sweptCommand) {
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

// A sweepCase is a mishap, and the way in which the user then goes on.
type sweepCase struct {
	command    sweptCommand
	victim     sweptWrite
	mishap     mishap
	drainAgain bool
}

func (k sweepCase) String() string {
	name := fmt.Sprintf("%s %s %s %d",
		k.command.name, k.mishap, strings.ReplaceAll(k.victim.kind, "/", " "), k.victim.nth)
	if k.drainAgain {
		name += " and run again"
	}
	return name
}

func (k sweepCase) run(t *testing.T) {
	s := newSweep(t)
	restoring := k.command.name == sweptRestore().name
	if restoring {
		s.finish(sweptDrain())
	}
	s.sabotage(k.command, k.victim, k.mishap)
	if k.drainAgain {
		s.finish(sweptDrain())
	}
	if k.drainAgain || !restoring && k.mishap == replyLost {
		s.checkDrained()
	}
	if !restoring || k.mishap != replyLost {
		s.finish(sweptRestore())
	}
	s.checkRestored()
}

func sweepCases(commands ...sweptCommand) []sweepCase {
	var cases []sweepCase
	for _, command := range commands {
		for _, kind := range slices.Sorted(maps.Keys(command.writes)) {
			for i := range command.writes[kind] {
				for _, what := range []mishap{killedBefore, killedAfter, replyLost} {
					k := sweepCase{command: command, victim: sweptWrite{kind, i + 1}, mishap: what}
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

// TestCrashSweep brings every mishap on every write of a drain and of its restore.
func TestCrashSweep(t *testing.T) {
	t.Parallel()
	for _, k := range sample(t, sweepCases(sweptDrain(), sweptRestore()), sweepSample) {
		t.Run(k.String(), k.run)
	}
}

// wantEveryWriteKnown runs a command with no mishap, and compares its writes with those that are swept.
func (s sweep) wantEveryWriteKnown(command sweptCommand) {
	s.t.Helper()
	landed := s.sabotage(command, sweptWrite{}, replyLost)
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

// TestCrashSweepOfAWithdrawal does the same to the two writes that withdraw a stuck evacuation.
func TestCrashSweepOfAWithdrawal(t *testing.T) {
	t.Parallel()
	command := sweptCommand{name: "drain", args: []string{"n1", "--unmovable=stop", "--stall-timeout=8s"}}
	for _, write := range []string{
		"update virtualmachineinstances/evacuate/cancel hopeless", "delete virtualmachineinstancemigrations",
	} {
		for _, what := range []mishap{killedBefore, killedAfter, replyLost} {
			t.Run(fmt.Sprint(what, " ", strings.Fields(write)[0]), func(t *testing.T) {
				c := newStuckEvacuation(t, virt.Current)
				s := sweep{c, c.baseline()}
				victim := sweptWrite{write, 1}
				if strings.HasPrefix(write, "delete") {
					victim.kind += " " + c.migrations()[0].Name
				}
				s.sabotage(command, victim, what)
				s.finish(command)
				s.wantRebootable("n1")
				s.finish(sweptRestore())
				s.wantBaseline(s.before)
				s.wantDowntime("hopeless")
			})
		}
	}
}

// TestCrashSweepOfATakeOver does the same to the taking of a live run's lock, and to that run's word that it
// has stopped.
func TestCrashSweepOfATakeOver(t *testing.T) {
	t.Parallel()
	takeOver := sweptCommand{name: "restore", args: []string{"restore", "n1", "--take-over"}}
	for _, write := range []string{"update leases vmdrain-n1", "patch leases vmdrain-n1"} {
		for _, what := range []mishap{killedBefore, killedAfter, replyLost} {
			t.Run(fmt.Sprint(what, " ", strings.Fields(write)[0]), func(t *testing.T) {
				c := newPair(t, lab.Options{}, busyVM("busy"))
				s := sweep{c, c.baseline()}
				victim := sweptWrite{write, 1}
				through, faults := c.proxied()
				first := &saboteur{mishap: what, run: through.command("n1"), landed: map[string]int{}}
				if strings.HasPrefix(write, "patch") {
					first.victim = victim
					victim = sweptWrite{}
				}
				faults.SetHook(first.hook)
				first.run.start()
				c.eventually("the copy has begun", func() bool { return len(c.Ledger.Copies()) > 0 })
				s.sabotage(takeOver, victim, what)
				s.finish(takeOver)
				if code := first.run.wait().code; code != exitIncomplete && code != exitKilled ||
					first.struck != (first.victim.nth > 0) {
					t.Errorf("the first run exits with %d; struck: %v", code, first.struck)
				}
				s.wantBaseline(s.before)
				s.wantHosted("n1", "busy")
			})
		}
	}
}

// TestCrashSweepOfAHomecoming does the same to the writing of the list of VMs that are away, and to its removal.
func TestCrashSweepOfAHomecoming(t *testing.T) {
	t.Parallel()
	bringBack := sweptCommand{name: "restore", args: []string{"restore", "n1", "--bring-back"}}
	for _, what := range []mishap{killedBefore, killedAfter, replyLost} {
		t.Run(string(what), func(t *testing.T) {
			c := newPair(t, lab.Options{}, fixture.VM("a", ""))
			s := sweep{c, c.baseline()}
			s.finish(sweptDrain())
			s.sabotage(sweptRestore(), sweptWrite{"patch nodes n1", 2}, what)
			s.finish(sweptRestore())
			s.sabotage(bringBack, sweptWrite{"patch nodes n1", 1}, what)
			s.finish(bringBack)
			s.wantBaseline(s.before)
			s.wantHosted("n1", "a")
			if list := c.node("n1").Annotations["vmdrain.io/away"]; list != "" {
				t.Errorf("the list is left: %s", list)
			}
		})
	}
}
