package engine

import (
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// A sighting is a node at one moment. Its times count from fixture.Now, and a heartbeat of 0 is none.
type sighting struct {
	bootID                string
	readySince, heartbeat time.Duration
	unschedulable         bool
}

func (s sighting) node() *corev1.Node {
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
	before := sighting{bootID: "old", heartbeat: 10 * m}
	for _, test := range []struct {
		name   string
		before sighting
		// The node is back at the last sighting if back is set, and never earlier.
		seen []sighting
		back bool
	}{
		{"no reboot", before, []sighting{{"old", 11 * m, 12 * m, false}}, false},
		{"a late handler", before, []sighting{{"new", 15 * m, 10 * m, false}, {"new", 15 * m, 16 * m, false}}, true},
		{"a last heartbeat before going down", before, []sighting{{"new", 15 * m, 11 * m, false}}, false},
		{"a command that outlasts the reboot", before, []sighting{{"new", 15 * m, 16 * m, false}}, true},
		{
			"a reboot too quick to be NotReady",
			before,
			[]sighting{{"new", 0, 11 * m, false}, {"new", 0, 12 * m, false}},
			true,
		},
		{"a handler that refuses VMs", before, []sighting{{"new", 15 * m, 16 * m, true}}, false},
		{"no handler", sighting{bootID: "old"}, []sighting{{bootID: "old"}, {bootID: "new"}}, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			r := &reboot{before: bootOf(test.before.node())}
			for i, seen := range test.seen {
				want := test.back && i == len(test.seen)-1
				if back := r.happened(seen.node()) && r.handlerBack(seen.node()); back != want {
					t.Errorf("at sighting %d, back is %v", i, back)
				}
			}
		})
	}
}

func TestARollWaitsForRooksBudgets(t *testing.T) {
	rook := func(name string, allowed int32) cluster.Object {
		pdb := fixture.Budget(name)
		pdb.CreationTimestamp.Time = fixture.Now().Add(time.Minute)
		pdb.Status.DisruptionsAllowed = allowed
		return pdb
	}
	osd := fixture.Pod("osd", "n1", fixture.Labels("app", "rook-ceph-osd"))
	place := baseline(fixture.Snapshot(fixture.Node("n1"), osd, rook("rook-ceph-osd", 1)), "n1", "may")
	for name, tc := range map[string]struct {
		budgets []cluster.Object
		waits   bool
	}{
		"recovering":       {[]cluster.Object{rook("rook-ceph-osd-host-n2", 0)}, true},
		"between the two":  {nil, true},
		"both for a while": {[]cluster.Object{rook("rook-ceph-osd-host-n2", 0), rook("rook-ceph-osd", 1)}, true},
		"an OSD is down":   {[]cluster.Object{rook("rook-ceph-osd", 0)}, true},
		"back to normal":   {[]cluster.Object{rook("rook-ceph-osd", 1)}, false},
	} {
		if waits := awaitBudgets(fixture.Snapshot(tc.budgets...), place, restOfRoll{}); (len(waits) > 0) != tc.waits {
			t.Errorf("%s: got %+v", name, waits)
		}
	}
}

func TestARollWaitsForTheNodesOSD(t *testing.T) {
	osd := fixture.Pod("osd", "n1", fixture.UnreadyFor(time.Hour), fixture.Labels("app", "rook-ceph-osd"))
	if waits := awaitBudgets(fixture.Snapshot(fixture.Node("n1"), osd), &undo.Roll{Header: undo.For("n1")},
		restOfRoll{unfinished: true}); len(waits) != 1 {
		t.Errorf("got %+v", waits)
	}
}
