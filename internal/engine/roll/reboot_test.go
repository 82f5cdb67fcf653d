package roll

import (
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// A nodeState is a node at one moment. Its times count from fixture.Now, and a heartbeat of 0 is none.
type nodeState struct {
	bootID                string
	readySince, heartbeat time.Duration
	unschedulable         bool
}

func (s nodeState) node() *corev1.Node {
	node := fixture.Node("n1", fixture.NodeLabels(virtv1.NodeSchedulable, strconv.FormatBool(!s.unschedulable)))
	node.Status.NodeInfo.BootID = s.bootID
	node.Status.Conditions = []corev1.NodeCondition{{
		Type: corev1.NodeReady, Status: corev1.ConditionTrue,
		LastTransitionTime: metav1.NewTime(fixture.Now().Add(s.readySince)),
	}}
	delete(node.Annotations, virtv1.VirtHandlerHeartbeat)
	if s.heartbeat != 0 {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, virtv1.VirtHandlerHeartbeat,
			fixture.Now().Add(s.heartbeat).Format(time.RFC3339))
	}
	return node
}

func TestReboot(t *testing.T) {
	const m = time.Minute
	before := nodeState{bootID: "old", heartbeat: 10 * m}
	for _, test := range []struct {
		name   string
		before nodeState
		// The node is back at the last state if back is set, and never earlier.
		seen []nodeState
		back bool
	}{
		{"no reboot", before, []nodeState{{"old", 11 * m, 12 * m, false}}, false},
		{"a late handler", before, []nodeState{{"new", 15 * m, 10 * m, false}, {"new", 15 * m, 16 * m, false}}, true},
		{"a last heartbeat before going down", before, []nodeState{{"new", 15 * m, 11 * m, false}}, false},
		{"a command that outlasts the reboot", before, []nodeState{{"new", 15 * m, 16 * m, false}}, true},
		{
			"a reboot too quick to be NotReady",
			before,
			[]nodeState{{"new", 0, 11 * m, false}, {"new", 0, 12 * m, false}},
			true,
		},
		{"a handler that refuses VMs", before, []nodeState{{"new", 15 * m, 16 * m, true}}, false},
		{"no handler", nodeState{bootID: "old"}, []nodeState{{bootID: "old"}, {bootID: "new"}}, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			r := &reboot{before: bootOf(test.before.node())}
			for i, seen := range test.seen {
				want := test.back && i == len(test.seen)-1
				r.observe(seen.node())
				if back := r.happened() && r.handlerIsBack(seen.node()); back != want {
					t.Errorf("at state %d, back is %v", i, back)
				}
			}
		})
	}
}

func TestOnlyAHandlerThatWasLiveIsExpectedBack(t *testing.T) {
	const m = time.Minute
	tainted := func(node *corev1.Node) *corev1.Node {
		record := &undo.Node{Header: undo.For("n1"), Time: metav1.NewTime(fixture.Now().Add(-60 * m))}
		record.SetTaint(node, corev1.Taint{Key: "repair", Effect: corev1.TaintEffectNoExecute})
		record.Write(node)
		return node
	}
	for name, test := range map[string]struct {
		node *corev1.Node
		want bool
	}{
		"live":                       {nodeState{heartbeat: -2 * m}.node(), true},
		"never there":                {nodeState{}.node(), false},
		"silent":                     {nodeState{heartbeat: -60 * m}.node(), false},
		"just removed":               {nodeState{heartbeat: -m, unschedulable: true}.node(), false},
		"evicted by a drain's taint": {tainted(nodeState{heartbeat: -61 * m, unschedulable: true}.node()), true},
		"gone before that drain":     {tainted(nodeState{heartbeat: -600 * m, unschedulable: true}.node()), false},
	} {
		if got := expectsHandler(fixture.Snapshot(test.node, fixture.Node("n2")), test.node); got != test.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestARollDoesNotWaitForAHandlerThatWasGone(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		m.moveByHand("a", "n2")
		c.ChangeNode("n1", func(node *corev1.Node) { node.Labels[virtv1.NodeSchedulable] = "false" })
		m.mustRoll(Options{SettleTimeout: time.Minute})
	})
}
