package fit

import (
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestNeedsEqualPodRequests(t *testing.T) {
	m := NewModel(fixture.Snapshot(fixture.Node("n1")))
	random := rand.New(rand.NewPCG(1, 2))
	list := func() corev1.ResourceList {
		l := corev1.ResourceList{}
		for _, name := range []corev1.ResourceName{
			corev1.ResourceCPU, corev1.ResourceMemory, fixture.DeviceKVM, "example.com/absent",
		} {
			if random.IntN(2) == 0 {
				l[name] = *resource.NewQuantity(random.Int64N(10), resource.DecimalSI)
			}
		}
		return l
	}
	containers := func(policies ...*corev1.ContainerRestartPolicy) []corev1.Container {
		all := make([]corev1.Container, random.IntN(4))
		for i := range all {
			all[i] = corev1.Container{
				Name:          "c",
				Resources:     corev1.ResourceRequirements{Requests: list()},
				RestartPolicy: policies[random.IntN(len(policies))],
			}
		}
		return all
	}

	for i := range 2000 {
		pod := &corev1.Pod{Spec: corev1.PodSpec{
			InitContainers: containers(nil, new(corev1.ContainerRestartPolicyAlways)), Containers: containers(nil),
			Overhead: list(),
		}}
		switch i % 10 {
		case 0:
			pod.Spec.Resources = &corev1.ResourceRequirements{Requests: list()}
		case 1:
			pod.Status.Conditions = []corev1.PodCondition{
				{Type: corev1.PodResizeInProgress, Status: corev1.ConditionTrue},
			}
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{
				{Name: "c", Resources: &corev1.ResourceRequirements{Requests: list()}},
			}
		}
		got := map[corev1.ResourceName]int64{}
		want := map[corev1.ResourceName]int64{corev1.ResourcePods: 1}
		for _, n := range m.needsOf(pod) {
			got[n.name] = n.amount
		}
		for name, quantity := range resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{
			UseStatusResources: true,
		}) {
			if !quantity.IsZero() {
				want[name] = amountOf(name, quantity)
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatalf("pod %d (-want +got):\n%s", i, diff)
		}
	}
}
