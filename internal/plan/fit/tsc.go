package fit

import (
	"maps"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// tscIn returns the frequency that a selector key asks for, or 0.
func tscIn(key string) int64 {
	digits, found := strings.CutPrefix(key, cluster.TSCLabel)
	if hertz, err := strconv.ParseInt(digits, 10, 64); found && err == nil {
		return max(hertz, 0)
	}
	return 0
}

// withoutTSC splits the frequency that a pod selects, if any, from its other demands.
func withoutTSC(pod *corev1.Pod) (int64, nodeaffinity.RequiredNodeAffinity) {
	key := cluster.TSCLabel + cluster.FirstSuffix(pod.Spec.NodeSelector, cluster.TSCLabel)
	rest := maps.Clone(pod.Spec.NodeSelector)
	delete(rest, key)
	return tscIn(key), nodeaffinity.NewRequiredNodeAffinity(rest, pod.Spec.Affinity)
}

func tscMismatch(hertz int64, node *corev1.Node) objection {
	o := objection{
		reason: report.ReasonTSCFrequency,
		text:   "needs TSC " + formatHertz(hertz),
		remedy: advise("add a node whose TSC runs at %s, or at more and can scale", formatHertz(hertz)),
	}
	var has string
	c := cluster.TSCOf(node)
	switch {
	case c.Hertz == 0:
		has = "no known frequency"
	case c.Serves(hertz):
		has = "yet to be labelled for it by virt-controller"
		o.remedy = func(node string) remedy.Remedy {
			return remedy.Say("wait half a minute for virt-controller to label %s", node)
		}
	case c.Scalable:
		has = formatHertz(c.Hertz) + " and can only scale down"
	default:
		has = formatHertz(c.Hertz) + " and cannot scale"
	}
	o.one = "has " + has
	o.many = "have " + has
	return o
}

func formatHertz(hertz int64) string {
	return strconv.FormatFloat(float64(hertz)/1e6, 'f', -1, 64) + " MHz"
}
