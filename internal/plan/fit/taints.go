package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// untoleratedTaints sorts the taints of a node that a pod does not tolerate by what would remove them.
type untoleratedTaints struct {
	taint        *corev1.Taint // the first that neither an uncordon nor the node's recovery removes
	cordonTaint  bool
	unreadyTaint bool
}

// findUntoleratedTaints looks at the taints that keep a pod off a node. PreferNoSchedule does not.
func findUntoleratedTaints(pod *corev1.Pod, node *corev1.Node) untoleratedTaints {
	var found untoleratedTaints
	for i := range node.Spec.Taints {
		taint := &node.Spec.Taints[i]
		if taint.Effect == corev1.TaintEffectPreferNoSchedule || tolerates(pod, taint) {
			continue
		}
		switch taint.Key {
		case corev1.TaintNodeUnschedulable:
			found.cordonTaint = true
		case corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable:
			found.unreadyTaint = true
		default:
			if found.taint == nil {
				found.taint = taint
			}
		}
	}
	return found
}

func tolerates(pod *corev1.Pod, taint *corev1.Taint) bool {
	// A pod can have the operators Lt and Gt only where the cluster honours them.
	const comparisonOperators = true
	return schedulinghelper.TolerationsTolerateTaint(klog.Logger{}, pod.Spec.Tolerations, taint, comparisonOperators)
}

// blockedByCordon reports whether a cordon, or the taint that goes with one, keeps the filter's pods off node n.
func (f *nodeFilter) blockedByCordon(n int, state nodeState) bool {
	if state.cordoned && !f.toleratesCordon {
		return true
	}
	return f.nodes[n].cordonTaint && !state.restored
}

// blockedByUnreadyTaint reports whether the taint of a node that is not Ready keeps the filter's pods off node n.
func (f *nodeFilter) blockedByUnreadyTaint(n int, state nodeState) bool {
	return f.nodes[n].unreadyTaint && !state.restored
}

// blockedByTaint reports whether any taint, or a cordon, keeps the filter's pods off node n.
func (f *nodeFilter) blockedByTaint(n int, state nodeState) bool {
	if f.nodes[n].taint != nil {
		return true
	}
	return f.blockedByUnreadyTaint(n, state) || f.blockedByCordon(n, state)
}

// taintRejection explains a node with a taint that the pod does not tolerate.
func taintRejection(taint *corev1.Taint) rejection {
	return rejection{
		reason:   report.ReasonTaint,
		aboutPod: "does not tolerate the taint " + taint.ToString(),
		remedy: func(node string) remedy.Remedy {
			if isConditionTaint(taint) {
				return remedy.Advise("mend the condition for which Kubernetes has tainted %s", node).
					Kubectl("describe", "node", node)
			}
			return remedy.Advise("add a toleration, or remove the taint").
				Kubectl("taint", "node", node, taint.ToString()+"-")
		},
	}
}

// isConditionTaint reports whether a taint mirrors a node condition, so that Kubernetes would put it straight back.
func isConditionTaint(taint *corev1.Taint) bool {
	return slices.Contains([]string{
		corev1.TaintNodeMemoryPressure, corev1.TaintNodeDiskPressure, corev1.TaintNodePIDPressure,
		corev1.TaintNodeNetworkUnavailable,
	}, taint.Key)
}
