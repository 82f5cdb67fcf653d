package plan

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestQuorum(t *testing.T) {
	up := func(*corev1.Node) {}
	maintained := plantest.NodeAnnotation(undo.Annotation, `{"version":1,"node":"x"}`)
	for name, tc := range map[string]struct {
		members []fixture.NodeOption
		drained []string
		blocked bool
	}{
		"one of three":        {[]fixture.NodeOption{up, up, up}, []string{"n1"}, false},
		"two of three":        {[]fixture.NodeOption{up, up, up}, []string{"n1", "n2"}, true},
		"another is down":     {[]fixture.NodeOption{up, fixture.Unreachable(), up}, []string{"n1"}, true},
		"another is cordoned": {[]fixture.NodeOption{up, fixture.Cordoned(), up}, []string{"n1"}, true},
		"another is maintained": {
			[]fixture.NodeOption{up, both(fixture.Cordoned(), maintained), up}, []string{"n1"}, true,
		},
		"another was never restored": {[]fixture.NodeOption{up, maintained, up}, []string{"n1"}, false},
		"all are cordoned, one by us": {
			[]fixture.NodeOption{fixture.Cordoned(), both(fixture.Cordoned(), maintained), fixture.Cordoned()},
			[]string{"n1"},
			true,
		},
		"it is the one down": {[]fixture.NodeOption{fixture.Unreachable(), up, up}, []string{"n1"}, false},
		"all are always cordoned": {
			[]fixture.NodeOption{fixture.Cordoned(), fixture.Cordoned(), fixture.Cordoned()}, []string{"n1"}, false,
		},
		"and one is maintained": {
			[]fixture.NodeOption{both(fixture.Cordoned(), maintained), fixture.Cordoned(), fixture.Cordoned()},
			[]string{"n1"},
			false,
		},
		"a second of five": {
			[]fixture.NodeOption{up, fixture.Unreachable(), up, up, up}, []string{"n1"}, false,
		},
		"one of two": {[]fixture.NodeOption{up, up}, []string{"n1"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			var objects []cluster.Object
			for i, option := range tc.members {
				objects = append(objects,
					fixture.Node("n"+string(rune('1'+i)), option,
						fixture.NodeLabels("node-role.kubernetes.io/control-plane", "")))
			}
			n := New(fixture.Snapshot(objects...), &Options{}, Hints{}).Drain(tc.drained...)[0]
			if isBlocked(n) != tc.blocked {
				t.Errorf("got blockers %+v", n.Blockers)
			}
			if len(tc.members) < 3 {
				wantWarning(t, n, "only 2 control-plane nodes")
			}
		})
	}
}

func both(a, b fixture.NodeOption) fixture.NodeOption {
	return func(node *corev1.Node) {
		a(node)
		b(node)
	}
}

func TestQuorumIsCountedOverEtcd(t *testing.T) {
	etcd := fixture.NodeLabels(rolePrefix+"etcd", "true")
	server := fixture.NodeLabels(rolePrefix+"control-plane", "true")
	n := planN1(Options{}, fixture.Node("n1", etcd, server), fixture.Node("n2", etcd, server),
		fixture.Node("witness", etcd, fixture.Unreachable()))
	if len(n.Blockers) != 1 || !n.InQuorum {
		t.Fatalf("got %+v", n.Blockers)
	}
	plantest.WantWords(t, n.Blockers[0].Message, "1 of 3 etcd nodes", "witness")
	n = planN1(Options{}, fixture.Node("n1", etcd), fixture.Node("n2", etcd, server),
		fixture.Node("n3", etcd, server, fixture.Cordoned()))
	if !isBlocked(n) {
		t.Error("the witness may go while another member is cordoned")
	}
	n = planN1(Options{}, fixture.Node("n1", server), fixture.Node("e1", etcd), fixture.Node("e2", etcd),
		fixture.Node("e3", etcd, fixture.Unreachable()))
	wantWarning(t, n, "no other control-plane node")
	if isBlocked(n) {
		t.Errorf("a node that is no member is blocked: %+v", n.Blockers)
	}
}
