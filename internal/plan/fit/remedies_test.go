package fit_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	fx "github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestOnlyARemedyThatCanWorkIsOffered(t *testing.T) {
	const addMemory = "add a node that has enough memory, or have it ask for less"
	tiny := fx.Allocatable(corev1.ResourceMemory, "1Gi")
	snug := fx.Allocatable(corev1.ResourceMemory, "3Gi")
	tainted := fx.Taint("gpu", "", corev1.TaintEffectNoSchedule)
	hog := func(options ...fx.PodOption) *corev1.Pod {
		return fx.Pod("hog", "n2", append(options, fx.Requests(corev1.ResourceMemory, "2Gi"))...)
	}
	ofDaemonSet := func(pod *corev1.Pod) {
		pod.OwnerReferences = fx.Controller("apps/v1", cluster.KindDaemonSet, fx.DaemonSet("agent"))
	}
	for name, tt := range map[string]struct {
		selector []string
		others   objects
		want     string
	}{
		"full": {
			others: objects{fx.Node("n2", snug), hog()},
			want:   "free up memory on n2, or add a node that has enough",
		},
		"too small":             {others: objects{fx.Node("n2", tiny)}, want: addMemory},
		"filled by a DaemonSet": {others: objects{fx.Node("n2", snug), hog(ofDaemonSet)}, want: addMemory},
		"tainted and too small": {others: objects{fx.Node("n2", tiny, tainted)}, want: addMemory},
		"down and too small":    {others: objects{fx.Node("n2", tiny, fx.Unreachable())}, want: addMemory},
		"full, and too few CPUs": {
			others: objects{fx.Node("n2", snug, fx.Allocatable(corev1.ResourceCPU, "50m")), hog()},
			want:   "add a node that has enough cpu, or have it ask for less",
		},
		"the tainted node that is big enough": {
			others: objects{fx.Node("n2", tiny), fx.Node("n3", tiny, tainted), fx.Node("n4", tainted)},
			want:   "add a toleration, or remove the taint: kubectl taint node n4 gpu:NoSchedule-",
		},
		"full and cordoned": {
			others: objects{fx.Node("n2", snug, fx.Cordoned()), hog()},
			want:   "free up memory on n2, or add a node that has enough; also uncordon node n2",
		},
		"one step before two": {
			others: objects{fx.Node("n2", tainted, fx.Cordoned()), fx.Node("n3", tainted)},
			want:   "add a toleration, or remove the taint: kubectl taint node n3 gpu:NoSchedule-",
		},
		"down, with its virt-handler": {
			others: objects{fx.Node("n2", fx.Unreachable(), fx.NodeLabels(virtv1.NodeSchedulable, "false"))},
			want:   "bring n2 back: kubectl describe node n2",
		},
		"a taint that would come back": {
			others: objects{fx.Node("n2", fx.Taint(corev1.TaintNodeDiskPressure, "", corev1.TaintEffectNoSchedule))},
			want:   "mend the condition for which Kubernetes has tainted n2: kubectl describe node n2",
		},
		"a label with another value": {
			selector: []string{"disk", "ssd"}, others: objects{fx.Node("n2", fx.NodeLabels("disk", "hdd"))},
			want: "change its node selector, or label a node that suits it: kubectl label node n2 disk=ssd --overwrite",
		},
		"the hostname": {
			selector: []string{host, "n1"}, others: objects{fx.Node("n2")},
			want: "take kubernetes.io/hostname out of its node selector",
		},
		"a label of virt-handler's": {
			selector: []string{virtv1.RealtimeLabel, "true"}, others: objects{fx.Node("n2")},
			want: "change its node selector, or add a node that has what kubevirt.io/realtime stands for",
		},
	} {
		t.Run(name, func(t *testing.T) {
			guest := fx.VM("vm", "n1", fx.LikePod(fx.Selects(tt.selector...)))
			s := fx.Snapshot(append(tt.others, fx.Node("n1"), guest)...)
			got := drain(s).Try(migrations(s, guest)[0])
			equal(t, remedy.Invocation{}.Text(remedy.List(got.Remedy)), tt.want)
		})
	}
}
