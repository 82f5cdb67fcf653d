package plan

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestWhatOverlaps(t *testing.T) {
	needs := func(memory string) fixture.PodOption { return fixture.Requests(corev1.ResourceMemory, memory) }
	sized := func(name, memory string) *corev1.Node {
		return fixture.Node(name, fixture.Allocatable(corev1.ResourceMemory, memory))
	}
	// The VM leaves 1.75 GiB of n2, and fits on neither of the others.
	tight := func(objects ...cluster.Object) []cluster.Object {
		return append(objects, fixture.Node("n1"), sized("n2", "12Gi"), sized("n3", "8Gi"),
			fixture.VM("vm", "n1", fixture.Memory("10Gi")))
	}
	roomy := func(objects ...cluster.Object) []cluster.Object {
		return twoNodes(append(objects, plantest.ManagedPod("plain", "n1"),
			fixture.VM("vm", "n1", fixture.LikePod(fixture.Labels("is", "vm"))))...)
	}
	for name, test := range map[string]struct {
		objects []cluster.Object
		want    string
	}{
		"no VM to wait for": {twoNodes(plantest.ManagedPod("plain", "n1")), ""},
		"a budget that can pass": {
			roomy(
				fixture.All(fixture.DeploymentWith("web", fixture.Pod("web-0", "n1"), fixture.Pod("web-1", "n2"))...),
				fixture.Budget("web")),
			"plain web-0",
		},
		"one that must be opened": {
			roomy(fixture.All(fixture.DeploymentWith("web", fixture.Pod("web-0", "n1"))...), fixture.Budget("web")),
			"plain",
		},
		"a later wave":   {roomy(plantest.ManagedPod("dns", "n1", fixture.Priority(2000000000))), "plain"},
		"no replacement": {roomy(fixture.Pod("bare", "n1")), "plain"},
		"a stranded replacement": {
			roomy(plantest.ManagedPod("tied", "n1", fixture.Selects(corev1.LabelHostname, "n1"))), "plain",
		},
		"one that repels the VM": {
			append(roomy(plantest.ManagedPod("shy", "n1",
				fixture.AwayFrom(fixture.Term(corev1.LabelHostname, "is", "vm")))),
				fixture.Node("n3")),
			"plain",
		},
		"one that the VM shuns": {
			twoNodes(fixture.Node("n3"), plantest.ManagedPod("loud", "n1", fixture.Labels("is", "loud")),
				fixture.VM("vm", "n1",
					fixture.LikePod(fixture.AwayFrom(fixture.Term(corev1.LabelHostname, "is", "loud"))))),
			"",
		},
		"it could take a VM's room": {
			tight(plantest.ManagedPod("big", "n1", needs("4Gi")), plantest.ManagedPod("small", "n1", needs("1Gi"))),
			"small",
		},
		"two could, together": {
			tight(plantest.ManagedPod("a", "n1", needs("1Gi")), plantest.ManagedPod("b", "n1", needs("1Gi"))), "a",
		},
		"with one that has gone": {
			tight(plantest.ManagedPod("a", "", needs("1Gi")), plantest.ManagedPod("b", "n1", needs("1Gi"))), "",
		},
		"or one that is going": {
			tight(plantest.ManagedPod("a", "n1", needs("1Gi"), fixture.Terminating()),
				plantest.ManagedPod("b", "n1", needs("1Gi"))), "",
		},
		"it cannot land there": {
			tight(plantest.ManagedPod("big", "n1", needs("4Gi"),
				fixture.OnNodes(fixture.NodeTerm(corev1.LabelHostname, corev1.NodeSelectorOpNotIn, "n2")))),
			"big",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			for _, pod := range planN1(Options{Overlap: true, Force: true}, test.objects...).Pods {
				if pod.Overlaps && !cluster.Terminating(pod.Object) {
					got = append(got, pod.Name)
				}
			}
			slices.Sort(got)
			if strings.Join(got, " ") != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
			if slices.ContainsFunc(planN1(Options{Force: true}, test.objects...).Pods, func(pod *Pod) bool {
				return pod.Overlaps
			}) {
				t.Error("a pod overlaps without the flag")
			}
		})
	}
}
