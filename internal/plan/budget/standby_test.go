package budget_test

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func leaseHeldBy(holder string) cluster.Object {
	return &coordinationv1.Lease{
		ObjectMeta: fixture.Meta(cluster.KindLease, fixture.Namespace, "web"),
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &holder},
	}
}

// standbyScenario has the Ready pod "a" on the drained node, and one other replica.
func standbyScenario(other *corev1.Pod, election cluster.Object, conditions ...appsv1.DeploymentCondition) scenario {
	objects := fixture.DeploymentWith("web", leaving(), other)
	if deployment, ok := objects[0].(*appsv1.Deployment); ok {
		deployment.Status.Conditions = conditions
	}
	hourAgo := fixture.Now().Add(-time.Hour)
	return scenario{objects: append(objects, election), pdb: fixture.Budget("web"), since: hourAgo}
}

func TestActiveAndStandby(t *testing.T) {
	const pair, ordinary, broken = "relax ActiveStandby", "respect Satisfiable", "blocked Unsatisfiable"
	lease := leaseHeldBy("a_1234")
	old := fixture.UnreadyFor(2 * time.Hour)
	fresh := fixture.UnreadyFor(time.Second)
	replacement := createdAt(fixture.Now().Add(-30 * time.Minute))
	complete := appsv1.DeploymentCondition{Type: appsv1.DeploymentProgressing, Reason: "NewReplicaSetAvailable"}
	unavailable := func(d time.Duration) appsv1.DeploymentCondition {
		return appsv1.DeploymentCondition{
			Type:               appsv1.DeploymentAvailable,
			Status:             corev1.ConditionFalse,
			LastTransitionTime: metav1.NewTime(fixture.Now().Add(-d)),
		}
	}
	annotated := &corev1.ConfigMap{ObjectMeta: fixture.Meta(cluster.KindConfigMap, fixture.Namespace, "web")}
	owned := annotated.DeepCopy()
	annotated.Annotations = map[string]string{resourcelock.LeaderElectionRecordAnnotationKey: `{"holderIdentity":"a"}`}
	owned.OwnerReferences = fixture.Controller("v1", cluster.KindPod, leaving())

	updated := peer(fresh)
	rollout := standbyScenario(updated, lease)
	if set, ok := rollout.objects[1].(*appsv1.ReplicaSet); ok {
		next := set.DeepCopy()
		next.Name = "next"
		next.UID = "next"
		updated.OwnerReferences = fixture.Controller("apps/v1", cluster.KindReplicaSet, next)
		rollout.objects = append(rollout.objects, next)
	}
	noRoom := standbyScenario(fixture.Pod("b", here, old), lease)
	noRoom.unreplaced = []string{"a", "b"}

	for name, test := range map[string]struct {
		scene scenario
		want  string
	}{
		"by a Lease":                {standbyScenario(peer(old), lease), pair},
		"by an annotated ConfigMap": {standbyScenario(peer(old), annotated), pair},
		"by an owned ConfigMap":     {standbyScenario(peer(old), owned), pair},
		"a fresh standby":           {standbyScenario(peer(fresh), lease), pair},
		"scaled up from one":        {standbyScenario(peer(old), lease, complete), pair},
		"and with its standby moved": {
			standbyScenario(peer(replacement), lease, complete, unavailable(24*time.Hour)), pair,
		},
		"a starting replica": {standbyScenario(peer(fresh), lease, complete), ordinary},
		"a slow replacement": {
			standbyScenario(peer(replacement), lease, complete, unavailable(30*time.Minute)), ordinary,
		},
		"a rollout":                        {rollout, ordinary},
		"the leader has a longer name":     {standbyScenario(peer(old), leaseHeldBy("ab_1234")), broken},
		"the other replica crashes":        {standbyScenario(peer(fixture.CrashLooping()), lease), broken},
		"the standby has nowhere to go to": {noRoom, broken},
	} {
		t.Run(name, func(t *testing.T) { test.scene.want(t, test.want) })
	}
}

func TestActivePodAwaitsARunningStandby(t *testing.T) {
	for phase, wantWait := range map[corev1.PodPhase]bool{corev1.PodPending: true, corev1.PodRunning: false} {
		v := standbyScenario(peer(createdAt(fixture.Now()), fixture.Phase(phase)), leaseHeldBy("a")).
			want(t, "relax ActiveStandby")
		if awaited := v.AwaitedBeforeOpening(v.EvictionOrder()[0]); (awaited != "") != wantWait {
			t.Errorf("with a %s standby, it awaits %q", phase, awaited)
		}
	}
}
