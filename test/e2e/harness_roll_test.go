package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

// What a roll leaves in a cluster, restated because it is a contract.
const (
	pendingTaint = "vmdrain.io/pending"
	rollKey      = "vmdrain.io/roll"
	lockLabel    = "vmdrain.io/lock"
)

// Scripts for the commands of fleet.roll.
const (
	rebootScript = `kubectl annotate node "$VMDRAIN_NODE" ` + string(knob.Reboot) + `=300ms`
	// killScript kills the plugin. Its own parent is only the supervisor.
	killScript = `kill -9 "$ROLL_PID"`
	// releasedScript succeeds once the node has been released, and holdScript lasts until then.
	releasedScript = `test -e "$RELEASED/$VMDRAIN_NODE"`
	holdScript     = `until ` + releasedScript + `; do sleep 0.1; done`
)

// A fleet is a cluster that remembers on which nodes a roll has run its command.
type fleet struct {
	*cluster
	// journal is a file to which each command adds its node.
	journal string
	// released is a folder with a file for each node whose holdScript may end.
	released string
	// chosen are the arguments that choose a roll's nodes.
	chosen []string
}

func fleetOf(c *cluster) *fleet {
	return &fleet{
		cluster:  c,
		journal:  filepath.Join(c.t.TempDir(), "journal"),
		released: c.t.TempDir(),
		chosen:   []string{"-l", corev1.LabelHostname},
	}
}

// newFleet makes the nodes n1, n2 and so on, with the given numbers of VMs.
func newFleet(t *testing.T, vms ...int) *fleet {
	t.Helper()
	f := fleetOf(newCluster(t, lab.Options{}))
	for i, count := range vms {
		node := fmt.Sprintf("n%d", i+1)
		f.add(fixture.Node(node))
		var guests []metav1.Object
		for j := range count {
			guests = append(guests, fixture.VM(fmt.Sprintf("%s-vm%d", node, j), ""))
		}
		f.addOn(node, guests...)
	}
	return f
}

// over returns a view of the fleet whose rolls are of some nodes, and not of all.
func (f *fleet) over(nodes ...string) *fleet {
	view := *f
	view.chosen = nodes
	return &view
}

// roll prepares a roll with a shell script as its command.
func (f *fleet) roll(script string, flags ...string) *run {
	f.t.Helper()
	// The shell replaces itself with the plugin, so killScript can know the plugin's process ID.
	shell := []string{"-c", `export ROLL_PID=$$; exec kubectl vmdrain "$@"`, "sh"}
	r := f.program("sh", append(shell, f.rollArgs(script, flags...)...)...)
	r.cmd.Env = append(r.cmd.Env, "RELEASED="+f.released)
	return r
}

func (f *fleet) rollArgs(script string, flags ...string) []string {
	script = `echo "$VMDRAIN_NODE" >>` + shellquote.Join(f.journal) + "; " + script
	return slices.Concat([]string{"roll", "-o", "json"}, f.chosen, flags, []string{"--", "sh", "-c", script})
}

// release lets holdScript end on some nodes.
func (f *fleet) release(nodes ...string) {
	f.t.Helper()
	for _, node := range nodes {
		f.must(os.WriteFile(filepath.Join(f.released, node), nil, 0o600))
	}
}

// maintained returns the node of each command that has begun, in order.
func (f *fleet) maintained() []string {
	f.t.Helper()
	journal, err := os.ReadFile(f.journal)
	if !errors.Is(err, fs.ErrNotExist) {
		f.must(err)
	}
	return strings.Fields(string(journal))
}

// awaitCommands waits until so many commands have begun in all.
func (f *fleet) awaitCommands(count int) {
	f.t.Helper()
	f.eventually(fmt.Sprint(count, " commands have begun"), func() bool { return len(f.maintained()) >= count })
}

func (f *fleet) wantMaintained(nodes ...string) {
	f.t.Helper()
	if got := f.maintained(); !slices.Equal(got, nodes) {
		f.t.Errorf("the command ran on %v, want %v", got, nodes)
	}
}

// wantEachMaintained is wantMaintained in any order.
func (f *fleet) wantEachMaintained(nodes ...string) {
	f.t.Helper()
	wantNoDiff(f.t, "the nodes on which the command ran", slices.Sorted(slices.Values(f.maintained())), nodes)
}

// wantRolled checks that the nodes are in service, after so many migrations and no shutdown.
func (f *fleet) wantRolled(migrations int) {
	f.t.Helper()
	moves := f.Ledger.Moves()
	down := f.Ledger.Shutdowns()
	if len(moves) != migrations || len(down) > 0 {
		f.t.Errorf("%v moved and %v went down, want %d moves", moves.VMs(), down.VMs(), migrations)
	}
	wantNoDiff(f.t, "the nodes that are out", f.nodesWhere(isOut), nil)
}

// wantLeftOut checks that only these nodes are out, and that no roll has left its taint or a lock.
func (c *cluster) wantLeftOut(nodes ...string) {
	c.t.Helper()
	wantNoDiff(c.t, "the nodes that are out", c.nodesWhere(isOut), nodes)
	wantNoDiff(c.t, "the nodes that are tainted", c.nodesWhere(isPending), nil)
	wantNoDiff(c.t, "the locks", c.locks(), nil)
}

// awaitPending waits until exactly these nodes have the taint.
func (c *cluster) awaitPending(nodes ...string) {
	c.t.Helper()
	c.eventually(fmt.Sprint("the taint is on ", nodes), func() bool {
		return slices.Equal(c.nodesWhere(isPending), nodes)
	})
}

func isOut(node *corev1.Node) bool {
	return node.Spec.Unschedulable || node.Annotations[recordKey] != ""
}

func isPending(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key == pendingTaint && t.Effect == corev1.TaintEffectPreferNoSchedule
	})
}

func (c *cluster) nodesWhere(holds func(*corev1.Node) bool) (names []string) {
	c.t.Helper()
	nodes, err := c.Kube.CoreV1().Nodes().List(c.t.Context(), metav1.ListOptions{})
	c.must(err)
	for _, node := range nodes.Items {
		if holds(&node) {
			names = append(names, node.Name)
		}
	}
	return names
}

// locks names the Leases of all runs, live or dead.
func (c *cluster) locks() (names []string) {
	c.t.Helper()
	leases, err := c.Kube.CoordinationV1().Leases(corev1.NamespaceNodeLease).List(c.t.Context(), metav1.ListOptions{})
	c.must(err)
	for _, lease := range leases.Items {
		if strings.HasPrefix(lease.Name, "vmdrain") {
			names = append(names, lease.Name)
		}
	}
	return names
}

// outcomes has, for each node of a report, its name, its result and the reasons for what remains.
func outcomes(r *report.Report) (lines []string) {
	for _, n := range r.Nodes {
		line := n.Name + " " + string(n.Result)
		for _, f := range n.Remaining {
			line += " " + string(f.Reason)
		}
		lines = append(lines, line)
	}
	return lines
}

func (r *result) wantOutcomes(want ...string) *result {
	r.t.Helper()
	wantNoDiff(r.t, r.command+": the nodes", outcomes(r.report()), want)
	return r
}

func wantRollStoppedBy(t *testing.T, r *result, reason report.Reason, fragment string) {
	t.Helper()
	remaining := r.wantExit(exitIncomplete).report().Nodes[0].Remaining
	matches := len(remaining) == 1 && remaining[0].Reason == reason && strings.Contains(remaining[0].Message, fragment)
	if !matches {
		t.Errorf("remaining: %+v, want %s with %q", remaining, reason, fragment)
	}
}
