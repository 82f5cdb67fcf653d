package budget_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestVerdicts(t *testing.T) {
	web := func(pods ...*corev1.Pod) []cluster.Object { return fixture.DeploymentWith("web", pods...) }
	pdb := func(options ...fixture.BudgetOption) *budget.PDB { return fixture.Budget("web", options...) }
	bothHere := func() []cluster.Object { return web(leaving(), fixture.Pod("b", here)) }
	never := func(b *budget.PDB) { b.Annotations = map[string]string{budget.RelaxAnnotation: "never"} }
	component := func(b *budget.PDB) { b.Labels = map[string]string{"kubevirt.io": b.Name} }
	alwaysAllow := func(b *budget.PDB) { b.Spec.UnhealthyPodEvictionPolicy = new(policyv1.AlwaysAllow) }
	operated := fixture.BudgetOwner("example.com/v1", "Database")
	app := fixture.Labels(fixture.AppLabel, "web")
	guest := []cluster.Object{leaving(app, fixture.Labels("kubevirt.io", "virt-launcher"))}
	hourAgo := fixture.Now().Add(-time.Hour)

	for want, scenarios := range map[string]map[string]scenario{
		"respect OwnedByVMI": {
			"even if named": {
				objects: guest,
				pdb:     pdb(fixture.BudgetOwner("kubevirt.io/v1", cluster.KindVMI)),
				options: naming("web"),
			},
		},
		"blocked Overlapping": {
			"even if named and satisfiable": {
				objects: append(web(leaving(), peer()), fixture.Budget("all", fixture.Covers())),
				pdb:     pdb(),
				options: naming("web"),
			},
		},
		"respect Satisfiable": {
			"a Ready peer": {
				objects: web(leaving(), peer()),
				pdb:     pdb(never),
				options: naming("web"),
			},
			"a starting peer": {
				objects: web(leaving(), peer(fixture.UnreadyFor(4*time.Minute))),
				pdb:     pdb(),
			},
			"a pending peer that fits": {
				objects: web(leaving(), fixture.Pod("b", "", createdAt(fixture.Now()))),
				pdb:     pdb(),
			},
			"a peer yet to be created": {objects: web(leaving(), peer(fixture.Terminating())), pdb: pdb()},
			"a slow replacement": {
				objects: web(leaving(), peer(createdAt(hourAgo.Add(time.Minute)))),
				pdb:     pdb(),
				since:   hourAgo,
			},
			"one from the cordon's second": {
				objects: web(leaving(), peer(createdAt(hourAgo))),
				pdb:     pdb(),
				since:   hourAgo.Add(time.Second / 2),
			},
			"both pods here":                  {objects: bothHere(), pdb: pdb()},
			"one of them stranded":            {objects: bothHere(), pdb: pdb(), unreplaced: []string{"a"}},
			"maxUnavailable rounds up":        {objects: web(leaving()), pdb: pdb(fixture.MaxUnavailable("1%"))},
			"a crashing pod, with budget met": {objects: web(leaving(fixture.CrashLooping()), peer()), pdb: pdb()},
			"a crashing pod, always allowed":  {objects: web(leaving(fixture.CrashLooping())), pdb: pdb(alwaysAllow)},
			"a lock with room": {
				objects: fixture.StatefulSetWith("web", leaving(), peer()),
				pdb:     pdb(operated),
			},
		},
		"blocked NeverRelax": {
			"even if named": {objects: web(leaving()), pdb: pdb(never), options: naming("web")},
		},
		"relax Named": {
			"a lock": {
				objects: fixture.StatefulSetWith("web", leaving()),
				pdb:     pdb(operated),
				options: naming("web"),
			},
			"a launcher": {objects: guest, pdb: pdb(), options: naming("web")},
			"with --relax-pdbs=never": {
				objects: web(leaving()),
				pdb:     pdb(),
				options: plan.Options{RelaxOnlyNamed: true, RelaxBudgets: naming("web").RelaxBudgets},
			},
		},
		"wait SafetyLock": {
			"an operator's": {
				objects: fixture.StatefulSetWith("web", leaving(), peer()),
				pdb:     pdb(operated, fixture.MaxUnavailable("0")),
			},
			"a role": {
				objects: web(leaving(fixture.Labels("role", "Master")), peer()),
				pdb:     pdb(fixture.Covers("role", "Master")),
			},
			"a role's flag": {
				objects: web(leaving(fixture.Labels("x.io/is-leader", "true")), peer()),
				pdb:     pdb(fixture.Covers("x.io/is-leader", "true")),
			},
			"a role in an expression": {objects: web(leaving(fixture.Labels("role", "primary")), peer()),
				pdb: pdb(func(b *budget.PDB) {
					b.Spec.Selector.MatchExpressions = []metav1.LabelSelectorRequirement{
						{Key: "role", Operator: metav1.LabelSelectorOpIn, Values: []string{"primary"}},
					}
				})},
		},
		"blocked SafetyLock": {
			"a lone instance":         {objects: fixture.StatefulSetWith("web", leaving()), pdb: pdb(operated)},
			"a Deployment with a PVC": {objects: web(leaving(fixture.Mounts("data"))), pdb: pdb(operated)},
			"down elsewhere": {
				objects: fixture.StatefulSetWith("web", leaving(), peer(fixture.CrashLooping())),
				pdb:     pdb(operated),
			},
			"crashing": {
				objects: fixture.StatefulSetWith("web", leaving(fixture.CrashLooping())),
				pdb:     pdb(operated),
			},
			"on a single node": {
				objects:    fixture.StatefulSetWith("web", leaving()),
				pdb:        pdb(operated),
				singleNode: true,
			},
		},
		"relax UnhealthyPods": {
			"crashing": {objects: web(leaving(fixture.CrashLooping()), peer(fixture.CrashLooping())), pdb: pdb()},
			"long unready": {
				objects: web(leaving(fixture.UnreadyFor(6*time.Minute)), peer()),
				pdb:     pdb(fixture.MinAvailable("2")),
			},
		},
		"relax SingleReplica": {
			"a Deployment": {objects: web(leaving()), pdb: pdb()},
			"a StatefulSet": {
				objects: fixture.StatefulSetWith("web", leaving(fixture.Mounts("data"))),
				pdb:     pdb(fixture.MaxUnavailable("0")),
			},
			"minAvailable rounds up":  {objects: web(leaving()), pdb: pdb(fixture.MinAvailable("1%"))},
			"an operator's stateless": {objects: web(leaving()), pdb: pdb(operated)},
		},
		"blocked SingleReplica": {
			"with --relax-pdbs=never": {
				objects: web(leaving()),
				pdb:     pdb(),
				options: plan.Options{RelaxOnlyNamed: true},
			},
		},
		"relax SingleNode": {
			"two replicas": {objects: bothHere(), pdb: pdb(), singleNode: true},
		},
		"relax KubeVirtComponent": {
			"with no other node": {
				objects:    bothHere(),
				pdb:        pdb(component, fixture.BudgetOwner("kubevirt.io/v1", "KubeVirt")),
				unreplaced: []string{"a", "b"},
			},
		},
		"blocked Unsatisfiable": {
			"a hostPath":            {objects: web(leaving(fixture.HostPath())), pdb: pdb()},
			"all replicas demanded": {objects: web(leaving(), peer()), pdb: pdb(fixture.MinAvailable("100%"))},
			"a crashing peer":       {objects: web(leaving(), peer(fixture.CrashLooping())), pdb: pdb()},
			"a long unready peer": {
				objects: web(leaving(), peer(fixture.UnreadyFor(6*time.Minute))),
				pdb:     pdb(),
			},
			"a pending peer with no room": {
				objects:    web(leaving(), fixture.Pod("b", "", createdAt(fixture.Now()))),
				pdb:        pdb(),
				unreplaced: []string{"b"},
			},
			"both stranded": {objects: bothHere(), pdb: pdb(), unreplaced: []string{"a", "b"}},
			"a bare pod":    {objects: []cluster.Object{leaving(app)}, pdb: pdb()},
			"bare pods are uncountable": {
				objects: []cluster.Object{leaving(app), peer(app)},
				pdb:     pdb(fixture.MaxUnavailable("1")),
			},
			"a launcher, on a single node": {objects: guest, pdb: pdb(), singleNode: true},
			"a component with another node": {
				objects: web(leaving(), peer(fixture.CrashLooping())),
				pdb:     pdb(component),
			},
			"another budget is named": {
				objects: web(leaving(fixture.HostPath())),
				pdb:     pdb(),
				options: naming("other"),
			},
		},
		"blocked UnreadableRecord": {
			"garbled": {
				objects: web(leaving()),
				pdb:     pdb(func(b *budget.PDB) { b.Annotations = map[string]string{"vmdrain.io/undo": "{"} }),
			},
		},
	} {
		for name, s := range scenarios {
			t.Run(want+"/"+name, func(t *testing.T) { s.want(t, want) })
		}
	}
}

func TestOpenBudgetOverAnOwnerWithNoScaleKeepsItsVerdict(t *testing.T) {
	owned := func(pod *corev1.Pod) {
		pod.Labels = map[string]string{fixture.AppLabel: "web"}
		pod.OwnerReferences = fixture.Controller("example.com/v1", "Swarm", fixture.Pod("swarm", ""))
	}
	s := scenario{
		objects: []cluster.Object{leaving(owned), peer(owned)},
		pdb:     fixture.Budget("web", fixture.MinAvailable("50%")),
		options: naming("web"),
	}
	s.pdb.Status.Conditions = []metav1.Condition{
		{Type: policyv1.DisruptionAllowedCondition, Reason: policyv1.SyncFailedReason},
	}
	v := s.want(t, "relax Named")

	v.ChangeToOpen(v.EvictionOrder()[0]).Open(s.pdb)
	s.pdb.Status = policyv1.PodDisruptionBudgetStatus{
		ExpectedPods:       2,
		CurrentHealthy:     2,
		DesiredHealthy:     1,
		DisruptionsAllowed: 1,
	}
	s.want(t, "relax Named")
}

func TestStrandedPodWaitsOnlyIfItWouldShutTheBudget(t *testing.T) {
	for least, want := range map[int32]bool{1: true, 2: false} {
		s := scenario{
			objects:    fixture.DeploymentWith("web", leaving(), peer(), fixture.Pod("c", here)),
			pdb:        fixture.Budget("web"),
			unreplaced: []string{"a"},
		}
		s.pdb.Spec.MinAvailable.IntVal = least
		s.pdb.Status.DisruptionsAllowed = 3 - least
		v := s.verdict(t)
		if last := v.EvictionOrder()[1]; last.Name != "a" || v.Admits(last, nil) != want {
			t.Errorf("with minAvailable %d, the last pod is %s, and admitting it is %v",
				least, last.Name, v.Admits(last, nil))
		}
	}
}
