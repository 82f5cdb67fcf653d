package plan

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
)

// warnOfPods says what a node's evictions will cost.
func warnOfPods(s *cluster.Snapshot, n *Node) {
	leaving := cluster.Filter(n.Pods, (*Pod).leaves)
	warnOfStrandedPods(n, leaving)
	var transfers, exports []string
	for _, pod := range leaving {
		if platform.IsCDITransfer(pod.Object) {
			transfers = append(transfers, pod.Ref().String())
		}
		if export := exportServedBy(pod.Object); export != "" {
			exports = append(exports, export)
		}
	}
	if len(transfers) > 0 {
		n.Warn("a CDI import, upload or clone will start over: %s", text.ShortList(transfers))
	}
	if len(exports) > 0 {
		n.Warn("any download from a VM export will break off when its pod is evicted: %s", text.ShortList(exports))
	}
	if len(s.Nodes) == 1 {
		n.Warn("this is the only node: if it reboots while cordoned, logging in may not work, " +
			"and the restore needs a kubeconfig with a client certificate")
	}
}

// warnOfStrandedPods warns of the pods whose replacement will find no node, once for each cause. A pod that has no
// message yet gets that as its message too.
func warnOfStrandedPods(n *Node, pods []*Pod) {
	var causes []string
	byCause := map[string][]string{}
	for _, pod := range pods {
		if !pod.Stranded {
			continue
		}
		cause := describeRejections(pod.Successor.Rejected)
		if byCause[cause] == nil {
			causes = append(causes, cause)
		}
		byCause[cause] = append(byCause[cause], pod.Ref().String())
		if pod.Message == "" {
			pod.Message = "its replacement will stay Pending (" + cause + ")"
		}
	}
	for _, cause := range causes {
		n.Warn("the replacement of %s will stay Pending (%s)", text.ShortList(byCause[cause]), cause)
	}
}

// exportServedBy names the VirtualMachineExport whose disks a pod is serving, or returns "".
func exportServedBy(pod *corev1.Pod) string {
	if pod.Status.Phase != corev1.PodRunning || !cluster.ControlledBy(pod, "VirtualMachineExport") {
		return ""
	}
	return pod.Namespace + "/" + metav1.GetControllerOfNoCopy(pod).Name
}
