package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// newTemporarySweep is a node whose drain surges a pod and throttles a guest.
func newTemporarySweep(t *testing.T) sweep {
	t.Helper()
	c := newPair(t, shortCopyTimeout(), writingVM("writer"), served("web", 300*time.Millisecond), fixture.Budget("web"))
	return sweep{c, c.baseline()}
}

// sweptTemporary lists only the writes that a plain drain does not make.
func sweptTemporary() sweptCommand {
	return sweptCommand{sweptDrain().name, []string{"n1", "--surge", "--auto-converge"}, map[string]int{
		"create migrationpolicies": 1, "delete migrationpolicies vmdrain-*": 1,
		"patch virtualmachineinstances writer": 2, "patch pods virt-launcher-writer-*": 1,
		"patch pods web-*": 1, "create pods/eviction web-*": 1,
	}}
}

// sweptTemporaryRestore is the restore of a drain that was killed with a pod surged, or else with its policy in place.
func sweptTemporaryRestore() sweptCommand {
	return sweptCommand{sweptRestore().name, sweptRestore().args, map[string]int{
		"delete migrationpolicies vmdrain-*": 1, "patch virtualmachineinstances writer": 1, "patch pods web-*": 1,
	}}
}

func (k sweepCase) runTemporary(t *testing.T) {
	s := newTemporarySweep(t)
	fewestUntil := s.watchEndpoints("web")
	if k.command.name == sweptRestore().name {
		first := sweptWrite{"patch virtualmachineinstances writer", 1}
		if strings.Contains(k.target.kind, "web") {
			first = k.target
		}
		s.runWithFault(sweptTemporary(), first, killedAfter)
	}
	s.runWithFault(k.command, k.target, k.fault)
	if k.drainAgain {
		s.runToSuccess(k.command)
		s.wantRebootable("n1")
		s.wantNothingTemporary()
	}
	s.runToSuccess(sweptRestore())
	s.wantOnePod("web")
	s.wantNothingTemporary()
	s.wantBaseline(s.before)
	s.wantDowntime()
	wantNoDiff(t, "the fewest Ready pods", fewestUntil(s.readyPodsOf("web")[0].Spec.NodeName), 1)
}

// TestCrashSweepOfWhatIsTemporary injects every fault at the writes of --surge and --auto-converge, and at
// their undoing.
func TestCrashSweepOfWhatIsTemporary(t *testing.T) {
	t.Parallel()
	for _, k := range sample(t, sweepCases(sweptTemporary(), sweptTemporaryRestore()), 4) {
		t.Run(k.String(), k.runTemporary)
	}
}

func TestCrashSweepKnowsEveryTemporaryWrite(t *testing.T) {
	landed := newTemporarySweep(t).runWithFault(sweptTemporary(), sweptWrite{}, replyLost)
	for kind := range sweptDrain().writes {
		delete(landed, kind)
	}
	wantNoDiff(t, "the writes", landed, sweptTemporary().writes)
}
