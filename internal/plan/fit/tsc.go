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

// tscFrequencyOf returns the TSC frequency, in hertz, that a node selector's key asks for. It is 0 for any other key.
func tscFrequencyOf(key string) int64 {
	digits, found := strings.CutPrefix(key, cluster.TSCLabel)
	if !found {
		return 0
	}
	hertz, err := strconv.ParseInt(digits, 10, 64)
	if err != nil {
		return 0
	}
	return max(hertz, 0)
}

// splitTSC returns the TSC frequency that a pod selects, or 0, and the rest of its node selector and affinity.
func splitTSC(pod *corev1.Pod) (hertz int64, rest nodeaffinity.RequiredNodeAffinity) {
	key := cluster.TSCLabel + cluster.FirstSuffix(pod.Spec.NodeSelector, cluster.TSCLabel)
	selector := maps.Clone(pod.Spec.NodeSelector)
	delete(selector, key)
	return tscFrequencyOf(key), nodeaffinity.NewRequiredNodeAffinity(selector, pod.Spec.Affinity)
}

// tscMismatch explains a node that lacks the label for a TSC frequency.
func tscMismatch(hertz int64, node *corev1.Node) rejection {
	r := rejection{
		reason:   report.ReasonTSCFrequency,
		aboutPod: "needs TSC " + formatHertz(hertz),
		remedy:   fixedRemedy("add a node whose TSC runs at %s, or at more and can scale", formatHertz(hertz)),
	}
	var actual string
	tsc := cluster.TSCOf(node)
	switch {
	case tsc.Hertz == 0:
		actual = "no known frequency"
	case tsc.Supports(hertz):
		actual = "yet to be labelled for it by virt-controller"
		r.remedy = func(node string) remedy.Remedy {
			return remedy.Advise("wait half a minute for virt-controller to label %s", node)
		}
	case tsc.Scalable:
		actual = formatHertz(tsc.Hertz) + " and can only scale down"
	default:
		actual = formatHertz(tsc.Hertz) + " and cannot scale"
	}
	r.aboutNode = "has " + actual
	r.aboutNodes = "have " + actual
	return r
}

func formatHertz(hertz int64) string {
	return strconv.FormatFloat(float64(hertz)/1e6, 'f', -1, 64) + " MHz"
}
