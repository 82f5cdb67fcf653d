package plan

import (
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestCephIsJudgedAsAWhole(t *testing.T) {
	down := fixture.UnreadyFor(time.Minute)
	unscheduled := func(pod *corev1.Pod) {
		pod.Spec.NodeName = ""
		pod.Status = corev1.PodStatus{Phase: corev1.PodPending}
	}
	usual := func(options ...fixture.BudgetOption) cluster.Object {
		return fixture.Budget("rook-ceph-osd", append([]fixture.BudgetOption{fixture.MinAvailable("2")}, options...)...)
	}
	shut := func(domain, name string) cluster.Object {
		return fixture.Budget("rook-ceph-osd-"+domain+"-"+name, fixture.Covers("topology-location-"+domain, name),
			fixture.MaxUnavailable("0"))
	}
	excusing := func(b *policyv1.PodDisruptionBudget) {
		b.Spec.Selector.MatchExpressions = []metav1.LabelSelectorRequirement{
			{Key: "osd", Operator: metav1.LabelSelectorOpNotIn, Values: []string{"n2"}},
		}
	}
	for name, tc := range map[string]struct {
		// zone is that of n2, and second is the state of its OSD. n1 is in zone a.
		zone    string
		second  []fixture.PodOption
		budgets []cluster.Object
		drained []string
		blocked bool
	}{
		"healthy": {zone: "b", budgets: []cluster.Object{usual()}},
		"down, under another budget": {
			zone:    "b",
			second:  []fixture.PodOption{down},
			budgets: []cluster.Object{shut("host", "n1")},
			blocked: true,
		},
		"drained by another run": {
			zone:    "b",
			second:  []fixture.PodOption{unscheduled},
			budgets: []cluster.Object{shut("host", "n1")},
			blocked: true,
		},
		"down, and the budget can pass": {
			zone:    "b",
			second:  []fixture.PodOption{down},
			budgets: []cluster.Object{usual(fixture.MinAvailable("1"))},
			blocked: true,
		},
		"down, with no budget at all": {zone: "b", second: []fixture.PodOption{down}, blocked: true},
		"down in our zone": {
			zone:    "a",
			second:  []fixture.PodOption{down},
			budgets: []cluster.Object{shut("zone", "c")},
		},
		"down in our zone, but by hosts": {
			zone:    "a",
			second:  []fixture.PodOption{down},
			budgets: []cluster.Object{shut("host", "n1")},
			blocked: true,
		},
		"down, and excused by Rook": {
			zone:    "b",
			second:  []fixture.PodOption{down},
			budgets: []cluster.Object{usual(excusing, fixture.MinAvailable("1"))},
		},
		"down on a node of this drain": {
			zone:    "a",
			second:  []fixture.PodOption{unscheduled},
			budgets: []cluster.Object{shut("zone", "c")},
			drained: []string{"n2"},
		},
		"two failure domains at once": {
			zone:    "b",
			budgets: []cluster.Object{usual()},
			drained: []string{"n2"},
			blocked: true,
		},
		"perhaps one failure domain": {zone: "a", budgets: []cluster.Object{usual()}, drained: []string{"n2"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := fixture.Snapshot(append(tc.budgets, plantest.OSD("n1", "a"),
				plantest.OSD("n2", tc.zone, tc.second...), plantest.OSD("n3", "c"),
				fixture.Node("n1", fixture.Zone("a")), fixture.Node("n2", fixture.Zone(tc.zone)),
				fixture.Node("n3", fixture.Zone("c")))...)
			var options Options
			planned := func() *report.Report {
				return New(s, &options, Hints{}).Plan(append([]string{"n1"}, tc.drained...)...)
			}
			r := planned()
			if (r.Result == report.Blocked) != tc.blocked {
				t.Fatalf("got %+v", r.Nodes)
			}
			for _, n := range r.Nodes {
				for _, blocker := range n.AllBlockers() {
					name := strings.TrimPrefix(blocker.Flag, "--relax-pdb="+fixture.Namespace+"/")
					options.RelaxBudgets = append(options.RelaxBudgets, types.NamespacedName{
						Namespace: fixture.Namespace,
						Name:      name,
					})
				}
			}
			r = planned()
			if r.Result == report.Blocked {
				t.Errorf("--relax-pdb does not lift it: %+v", r.Nodes)
			}
		})
	}
}

func TestNothingHidesAnOSDThatIsDown(t *testing.T) {
	down := plantest.OSD("n2", "a", fixture.UnreadyFor(time.Minute))
	zone := fixture.Zone("a")
	podless := &appsv1.ReplicaSet{ObjectMeta: fixture.Meta(cluster.KindReplicaSet, fixture.Namespace, "osd-n2")}
	podless.Spec.Template = corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: down.Labels},
		Spec:       corev1.PodSpec{NodeSelector: down.Spec.NodeSelector},
	}
	for name, tc := range map[string]struct {
		second  cluster.Object
		options Options
	}{
		"the whole cluster is one zone": {second: down},
		"it has no pod":                 {second: podless},
		"ours is not selected":          {down, Options{PodSelector: labels.Nothing()}},
		"ours would be deleted":         {down, Options{DisableEviction: true}},
	} {
		n := planN1(tc.options, plantest.OSD("n1", "a"), tc.second, plantest.OSD("n3", "a"), fixture.Node("n1", zone),
			fixture.Node("n2", zone), fixture.Node("n3", zone))
		if len(n.Blockers) != 1 || !strings.Contains(n.Blockers[0].Message, "osd-n2") {
			t.Errorf("%s: got %+v", name, n.Report())
		}
	}
}

func TestALockThatWouldWaitForThisNodesOwnPodBlocks(t *testing.T) {
	mon := func(name, node string) *corev1.Pod {
		return fixture.Pod(name, node, fixture.Selects(corev1.LabelHostname, node))
	}
	mons := fixture.StatefulSetWith("rook-ceph-mon", mon("a", "n1"), mon("b", "n1"), mon("c", "n2"))
	pdb := fixture.Budget("rook-ceph-mon", fixture.MaxUnavailable("1"))
	v := planN1(Options{}, twoNodes(append(mons, pdb)...)...).Budgets[0]
	if v.Action != report.BudgetBlocked {
		t.Errorf("got %+v", v.Budget)
	}
}
