package schedule

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

const rollID = "march"

func wide(width int) Rules {
	return Rules{ID: rollID, Width: width, RebootTime: 10 * time.Minute}
}

func inOrder(width int) Rules {
	rules := wide(width)
	rules.InOrder = true
	return rules
}

func (r Rules) skipping() Rules {
	r.SkipBlocked = true
	return r
}

func (r Rules) within(window time.Duration) Rules {
	r.Window = &window
	return r
}

func snapshotOf(objects ...cluster.Object) *cluster.Snapshot {
	return fixture.Snapshot(append(objects, fixture.KubeVirt("v1.9.0"))...)
}

// at gives a node its place in a roll.
func at(id string, stage undo.Stage) fixture.NodeOption {
	return func(node *corev1.Node) { (&undo.Roll{Header: undo.For(node.Name), ID: id, Stage: stage}).Write(node) }
}

func drained(node *corev1.Node) {
	record := &undo.Node{Header: undo.For(node.Name)}
	record.SetCordon(node)
	record.Write(node)
}

func satellite(node string) cluster.Object {
	return plantest.ManagedPod("satellite-"+node, node,
		fixture.Labels("app.kubernetes.io/component", "linstor-satellite"))
}

// nodesWith returns nodes that are alike.
func nodesWith(option fixture.NodeOption, names ...string) cluster.Object {
	var nodes []cluster.Object
	for _, name := range names {
		nodes = append(nodes, fixture.Node(name, option))
	}
	return fixture.All(nodes...)
}

// tiedTo returns a StatefulSet with a pod that is tied to each node, and a budget that can spare some of them.
func tiedTo(name, spare string, nodes ...string) cluster.Object {
	var pods []*corev1.Pod
	for _, node := range nodes {
		pods = append(pods, fixture.Pod(name+"-"+node, node, fixture.Selects(corev1.LabelHostname, node)))
	}
	return fixture.All(append(fixture.StatefulSetWith(name, pods...),
		fixture.Budget(name, fixture.MaxUnavailable(spare)))...)
}

func forecastOf(t *testing.T, r *Roll, s *cluster.Snapshot) *report.Report {
	t.Helper()
	forecast, err := r.FindOrder(t.Context(), s, func(*plan.Node) {})
	if err != nil {
		t.Fatal(err)
	}
	return forecast
}

func namesIn(r *report.Report) (names []string) {
	for _, n := range r.Nodes {
		names = append(names, n.Name)
	}
	return names
}

// outline words a choice as "[a b(waits)] [c:Reason]": the nodes that are taken, and those that are refused.
func outline(c Choice) string {
	var taken, refused []string
	for _, n := range c.TakenOut {
		if n.WaitsBecause != "" {
			taken = append(taken, n.Name+"(waits)")
		} else {
			taken = append(taken, n.Name)
		}
	}
	for _, r := range c.Refused {
		refused = append(refused, r.Name+":"+string(r.Reason))
	}
	return fmt.Sprint(taken, refused)
}

func wantChoice(t *testing.T, c Choice, want string) {
	t.Helper()
	if got := outline(c); got != want {
		t.Fatalf("got %s, want %s: %+v", got, want, c.Refused)
	}
}
