package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// taintVerdict sorts the taints that a pod does not tolerate by what ends them.
type taintVerdict struct {
	taint        *corev1.Taint // the first that neither an uncordon nor a recovery removes
	cordonTaint  bool
	unreadyTaint bool
}

func judgeTaints(pod *corev1.Pod, node *corev1.Node) taintVerdict {
	var v taintVerdict
	for i := range node.Spec.Taints {
		taint := &node.Spec.Taints[i]
		switch {
		case taint.Effect == corev1.TaintEffectPreferNoSchedule || tolerates(pod, taint):
		case taint.Key == corev1.TaintNodeUnschedulable:
			v.cordonTaint = true
		case taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable:
			v.unreadyTaint = true
		case v.taint == nil:
			v.taint = taint
		}
	}
	return v
}

func tolerates(pod *corev1.Pod, taint *corev1.Taint) bool {
	// A pod can have the operators Lt and Gt only where the cluster honours them.
	const comparisonOperators = true
	return schedulinghelper.TolerationsTolerateTaint(klog.Logger{}, pod.Spec.Tolerations, taint, comparisonOperators)
}

// cordonedOff reports whether a cordon keeps the profile's pods off a node.
func (p *profile) cordonedOff(n int, state nodeState) bool {
	return state.cordoned && !p.toleratesCordon || !state.restored && p.nodes[n].cordonTaint
}

// repelled reports whether any taint does, the cordon's included.
func (p *profile) repelled(n int, state nodeState) bool {
	v := &p.nodes[n]
	return v.taint != nil || v.unreadyTaint && !state.restored || p.cordonedOff(n, state)
}

func taintObjection(taint *corev1.Taint) objection {
	return objection{
		reason: report.ReasonTaint,
		text:   "does not tolerate the taint " + taint.ToString(),
		remedy: func(node string) remedy.Remedy {
			if followsCondition(taint) {
				return remedy.Say("mend the condition for which Kubernetes has tainted %s", node).
					Kubectl("describe", "node", node)
			}
			return remedy.Say("add a toleration, or remove the taint").
				Kubectl("taint", "node", node, taint.ToString()+"-")
		},
	}
}

// followsCondition reports whether the node controller would put a taint straight back.
func followsCondition(taint *corev1.Taint) bool {
	return slices.Contains([]string{
		corev1.TaintNodeMemoryPressure, corev1.TaintNodeDiskPressure, corev1.TaintNodePIDPressure,
		corev1.TaintNodeNetworkUnavailable,
	}, taint.Key)
}
