package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

const rollSweepSample = 6

func sweptRoll() sweptCommand {
	return sweptCommand{name: "roll", writes: map[string]int{
		"create leases": 5, "delete leases " + rollLock + "*": 1, "delete leases " + shutdownLock: 1,
		"delete leases vmdrain-n1": 1, "delete leases vmdrain-n2": 1, "delete leases vmdrain-n3": 1,
		"patch nodes n1": 10, "patch nodes n2": 10, "patch nodes n3": 11, "create events": 11,
		"create virtualmachineinstancemigrations": 1, "patch virtualmachines stop": 3,
		"patch poddisruptionbudgets solo": 2, "create pods/eviction solo-0": 1,
	}}
}

// A rollSweep has n1 and n2 out together, and then n3. Between them they migrate, stop and relax.
type rollSweep struct {
	sweep
	fleet   *fleet
	command sweptCommand
	history *clusterHistory
}

func newRollSweep(t *testing.T) rollSweep {
	t.Helper()
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2", "n3", "spare"))
	c.addOn("n1", fixture.VM("migrate", ""), fixture.StatefulSet("solo", 1), fixture.Budget("solo"))
	c.addOn("n2", stoppedByDrain("stop").With(fixture.LikePod(fixture.Selects("kubernetes.io/hostname", "n2"))))
	s := rollSweep{
		sweep:   sweep{c, c.baseline()},
		fleet:   fleetOf(c).over("n1", "n2", "n3"),
		command: sweptRoll(),
		history: c.recordHistory(),
	}

	// No command ends until those of n1 and n2 have both begun. Its own requests do not go through the proxy.
	// A reboot that a killed run began has to end first, since the lab would take two for one.
	script := fmt.Sprintf(`export KUBECONFIG=%s
		until grep -q n1 %[2]s && grep -q n2 %[2]s; do sleep 0.1; done
		while test "$(grep -c "$VMDRAIN_NODE" %[2]s)" -gt 1 && kubectl get node "$VMDRAIN_NODE" -o yaml | grep -q %s
		do sleep 0.1; done
		%s`, shellquote.Join(c.Admin().Kubeconfig), shellquote.Join(s.fleet.journal), knob.Reboot, rebootScript)
	s.command.args = s.fleet.rollArgs(script, "--id=swept", "--max-unavailable=2", "--in-order")
	return s
}

// seen returns the nodes whose command was seen to succeed. That means that the record of it has been
// written: the node's place in the roll is past the stage "maintain". A run that is killed between a
// command's end and that write has told nobody, so the next one has to repeat the command.
func (s rollSweep) seen() (nodes []string) {
	s.t.Helper()
	for _, name := range s.fleet.chosen {
		var place struct{ Stage string }
		if record := s.node(name).Annotations[rollKey]; record != "" {
			s.must(json.Unmarshal([]byte(record), &place))
			if place.Stage != "maintain" {
				nodes = append(nodes, name)
			}
		}
	}
	return nodes
}

// checkRolled is given the nodes whose command must have run only once.
func (s rollSweep) checkRolled(once []string) {
	s.t.Helper()
	runs := map[string]int{}
	for _, node := range s.fleet.maintained() {
		runs[node]++
	}
	for _, node := range s.fleet.chosen {
		allowed := 2
		if slices.Contains(once, node) {
			allowed = 1
		}
		if runs[node] == 0 || runs[node] > allowed {
			s.t.Errorf("the command ran %d times on %s, and was seen to succeed on %v", runs[node], node, once)
		}
	}
	wantNoDiff(s.t, "the peaks", s.history.review(), peaks{Out: 2, Migrations: 1})
	s.checkRestored()
	s.wantDowntime("stop")
	wantNoDiff(s.t, "the nodes that are out", s.nodesWhere(isOut), nil)
	wantNoDiff(s.t, "the nodes that are tainted", s.nodesWhere(isPending), nil)
	// A finished node is not locked again, so a dead run's lock may stay on it. That holds nobody up.
	for _, name := range s.locks() {
		if strings.HasPrefix(name, rollLock) {
			s.t.Errorf("a roll's Lease is left: %s", name)
		}
	}
}

// TestCrashSweepOfARoll injects every fault at every write of a roll that has two nodes out. The same --id has
// to finish it.
func TestCrashSweepOfARoll(t *testing.T) {
	t.Parallel()
	for _, k := range sample(t, sweepCases(sweptRoll()), rollSweepSample) {
		t.Run(k.String(), func(t *testing.T) {
			s := newRollSweep(t)
			s.runWithFault(s.command, k.target, k.fault)
			seen := s.seen()
			if k.fault != replyLost {
				s.runToSuccess(s.command)
			} else {
				wantNoDiff(t, "the nodes whose command was seen to succeed", seen, s.fleet.chosen)
			}
			s.checkRolled(seen)
		})
	}
}

func TestCrashSweepKnowsEveryWriteOfARoll(t *testing.T) {
	s := newRollSweep(t)
	s.wantEveryWriteKnown(s.command)
	s.checkRolled(s.fleet.chosen)
}
