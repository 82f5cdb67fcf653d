package plan

import (
	"fmt"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// A singleReplica is the Deployment web on n1, under a budget that it can never meet.
type singleReplica struct {
	deployment *appsv1.Deployment
	set        *appsv1.ReplicaSet
	pod        *corev1.Pod
	pdb        *policyv1.PodDisruptionBudget
	others     []cluster.Object
	options    Options
}

func planSingleReplica(edit func(*singleReplica)) *Node {
	r := &singleReplica{
		pod:     fixture.Pod("web-0", "n1"),
		pdb:     fixture.Budget("web"),
		others:  twoNodes(),
		options: Options{Surge: true},
	}
	objects := fixture.DeploymentWith("web", r.pod)
	r.deployment, _ = objects[0].(*appsv1.Deployment)
	r.set, _ = objects[1].(*appsv1.ReplicaSet)
	edit(r)
	return planN1(r.options, append(r.others, r.deployment, r.set, r.pod, r.pdb)...)
}

func (r *singleReplica) mount(mode corev1.PersistentVolumeAccessMode) {
	claim := fixture.Claim("data")
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{mode}
	fixture.Mounts("data")(r.pod)
	r.others = append(r.others, claim, fixture.Volume("data"))
}

func (r *singleReplica) serve(selector map[string]string) {
	r.others = append(r.others, &corev1.Service{
		ObjectMeta: fixture.Meta(cluster.KindService, fixture.Namespace, "web"),
		Spec:       corev1.ServiceSpec{Selector: selector},
	})
}

func (r *singleReplica) name() {
	r.options.RelaxBudgets = []types.NamespacedName{{Namespace: fixture.Namespace, Name: "web"}}
}

func TestWhatIsSurged(t *testing.T) {
	for name, edit := range map[string]func(*singleReplica){
		"minAvailable 1":          func(*singleReplica) {},
		"minAvailable 100%":       func(r *singleReplica) { fixture.MinAvailable("100%")(r.pdb) },
		"maxUnavailable 0":        func(r *singleReplica) { fixture.MaxUnavailable("0")(r.pdb) },
		"with a shared claim":     func(r *singleReplica) { r.mount(corev1.ReadWriteMany) },
		"behind a Service":        func(r *singleReplica) { r.serve(map[string]string{fixture.AppLabel: "web"}) },
		"with --relax-pdbs=never": func(r *singleReplica) { r.options.RelaxOnlyNamed = true },
		"named by --relax-pdb":    (*singleReplica).name,
		"by a run that was killed": func(r *singleReplica) {
			undo.Surge(r.pod)
			r.pod.OwnerReferences = nil
			r.options.Surge = false
			r.others = []cluster.Object{fixture.Node("n1", fixture.VouchesForAll()), fixture.Node("n2")}
		},
	} {
		if n := planSingleReplica(edit); n.Budgets[0].Action != "surge" || isBlocked(n) {
			t.Errorf("%s: got %+v", name, n.Report())
		}
	}
}

func TestWhatMustNotBeSurged(t *testing.T) {
	type r = *singleReplica
	pod := func(option fixture.PodOption) func(r) { return func(r r) { option(r.pod) } }
	noSurge := func(value string) func(r) {
		return func(r r) {
			r.deployment.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{
				MaxSurge: new(intstr.Parse(value)),
			}
		}
	}
	for name, test := range map[string]struct {
		edit        func(r)
		action, why string
	}{
		"Recreate": {
			func(r r) { r.deployment.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType },
			"relax",
			"its strategy is Recreate",
		},
		"maxSurge 0":  {noSurge("0"), "relax", "its maxSurge is 0"},
		"maxSurge 0%": {noSurge("0%"), "relax", "its maxSurge is 0"},
		"RWO":         {func(r r) { r.mount(corev1.ReadWriteOnce) }, "relax", "two nodes cannot mount its claim data"},
		"RWOP": {
			func(r r) { r.mount(corev1.ReadWriteOncePod) }, "relax", "two nodes cannot mount its claim data",
		},
		"a StatefulSet": {func(r r) {
			r.others = append(r.others, fixture.StatefulSetWith("web", r.pod)[0])
		}, "relax", "it is no Deployment's"},
		"a bare ReplicaSet": {func(r r) { r.set.OwnerReferences = nil }, "relax", "it is no Deployment's"},
		"a hostPath": {
			func(r r) {
				fixture.HostPath()(r.pod)
				r.name()
			}, "relax", "it keeps data in a hostPath",
		},
		"a pod that is sick": {pod(fixture.UnreadyFor(time.Hour)), "relax", ""},
		"a tolerated cordon": {
			pod(fixture.Tolerates(corev1.TaintNodeUnschedulable)), "relax", "it tolerates the cordon",
		},
		"a budget by the hash": {
			func(r r) { r.pdb.Spec.Selector.MatchLabels = r.pod.Labels },
			"relax",
			"the budget selects it by pod-template-hash",
		},
		"a Service by it": {
			func(r r) { r.serve(r.pod.Labels) }, "relax", "Service web selects it by pod-template-hash",
		},
		"a ReplicaSet without it": {func(r r) {
			r.set.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{fixture.AppLabel: "web"}}
		}, "relax", "would keep or adopt it"},
		"one to a zone": {func(r r) {
			r.others = []cluster.Object{fixture.Node("n1", fixture.Zone("a")), fixture.Node("n2", fixture.Zone("a"))}
			fixture.AwayFrom(fixture.Term(corev1.LabelTopologyZone, fixture.AppLabel, "web"))(r.pod)
		}, "relax", "no node can take a second pod"},
		"a full quota": {func(r r) {
			one := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("1")}
			r.others = append(r.others, &corev1.ResourceQuota{
				ObjectMeta: fixture.Meta(cluster.KindQuota, fixture.Namespace, "pods"),
				Spec:       corev1.ResourceQuotaSpec{Hard: one},
				Status:     corev1.ResourceQuotaStatus{Hard: one, Used: one},
			})
		}, "relax", "a second pod"},
		"no room": {pod(fixture.Selects(corev1.LabelHostname, "n1")), "relax", "no other node can take it"},
		"a budget for more": {
			func(r r) {
				fixture.MinAvailable("2")(r.pdb)
				r.name()
			}, "relax", "one more pod would not satisfy",
		},
		"a safety lock": {func(r r) {
			fixture.Labels("role", "primary")(r.pod)
			fixture.Covers("role", "primary")(r.pdb)
			r.name()
		}, "relax", "it is a safety lock"},
		"never to be relaxed": {
			func(r r) { fixture.BudgetAnnotated(budget.RelaxAnnotation, "never")(r.pdb) }, "blocked", "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			v := planSingleReplica(test.edit).Budgets[0]
			plantest.WantWords(t, v.Message, test.why)
			if string(v.Action) != test.action {
				t.Errorf("got %s: %s", v.Action, v.Message)
			}
			unasked := planSingleReplica(func(r r) {
				test.edit(r)
				r.options.Surge = false
			}).Budgets[0]
			if unasked.Action != v.Action || remedyOf(unasked.Why) != remedyOf(v.Why) {
				t.Errorf("without the flag: %s, %s", unasked.Action, remedyOf(unasked.Why))
			}
		})
	}
}

func TestSurgingIsOffered(t *testing.T) {
	for want, options := range map[string]Options{"relax": {}, "blocked": {RelaxOnlyNamed: true}} {
		v := planSingleReplica(func(r *singleReplica) { r.options = options }).Budgets[0]
		plantest.WantWords(t, fmt.Sprint(v.Action, " ", remedyOf(v.Why)), want, "--surge")
	}
}
