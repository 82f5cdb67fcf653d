package fit

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// requiredNodeSelector returns the required node affinity, or nil.
func requiredNodeSelector(a *corev1.Affinity) *corev1.NodeSelector {
	if a == nil || a.NodeAffinity == nil {
		return nil
	}
	return a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
}

// matchesNode reports whether a node passes a node selector and affinity. As in the scheduler, a
// malformed term matches no node.
func matchesNode(required nodeaffinity.RequiredNodeAffinity, node *corev1.Node) bool {
	ok, err := required.Match(node)
	return ok && err == nil
}

// termMatchesNode reports whether a node passes one term. A malformed term matches no node.
func termMatchesNode(term corev1.NodeSelectorTerm, node *corev1.Node) bool {
	ok, err := schedulinghelper.MatchNodeSelectorTerms(node, &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{term},
	})
	return ok && err == nil
}

// unmetRequirements returns, for each term that a node fails, the first requirement that it fails.
func unmetRequirements(required *corev1.NodeSelector, node *corev1.Node) []corev1.NodeSelectorRequirement {
	failsField := func(r corev1.NodeSelectorRequirement) bool {
		return !termMatchesNode(corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{r}}, node)
	}
	failsExpression := func(r corev1.NodeSelectorRequirement) bool {
		return !termMatchesNode(corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{r}}, node)
	}
	var unmet []corev1.NodeSelectorRequirement
	for _, term := range required.NodeSelectorTerms {
		if i := slices.IndexFunc(term.MatchFields, failsField); i >= 0 {
			unmet = append(unmet, term.MatchFields[i])
		} else if i := slices.IndexFunc(term.MatchExpressions, failsExpression); i >= 0 {
			unmet = append(unmet, term.MatchExpressions[i])
		}
	}
	return unmet
}

// formatAlternatives joins the distinct requirements with "or".
func formatAlternatives(requirements []corev1.NodeSelectorRequirement) string {
	var parts []string
	for _, r := range requirements {
		if part := formatRequirement(r.Key, string(r.Operator), r.Values); !slices.Contains(parts, part) {
			parts = append(parts, part)
		}
	}
	if len(parts) == 0 {
		return "an empty term, which no node matches"
	}
	return strings.Join(parts, " or ")
}

// nodeAffinityMismatch explains a node that has all the labels of a pod's node selector, and still
// is not selected. required is the pod's node affinity, or nil.
func nodeAffinityMismatch(required *corev1.NodeSelector, node *corev1.Node) rejection {
	if required == nil {
		return rejection{
			reason:   report.ReasonNodeSelector,
			aboutPod: "has a node selector that is not valid",
			remedy:   fixedRemedy("correct its node selector"),
		}
	}
	unmet := unmetRequirements(required, node)
	// KubeVirt adds these two kinds of requirement to every term, and the owner has never seen them.
	for _, r := range unmet {
		if r.Operator != corev1.NodeSelectorOpDoesNotExist {
			continue
		}
		if r.Key == virtv1.NodeHostModelIsObsoleteLabel {
			return rejection{
				reason:     report.ReasonCPUModel,
				aboutPod:   "uses the host's CPU model",
				aboutNode:  "has one that KubeVirt lists as obsolete",
				aboutNodes: "have one that KubeVirt lists as obsolete",
				remedy: fixedRemedy("add a node with a newer CPU, " +
					"or take its model off obsoleteCPUModels in the KubeVirt resource"),
			}
		}
		if feature, ok := strings.CutPrefix(r.Key, virtv1.CPUFeatureLabel); ok {
			return rejection{
				reason:     report.ReasonCPUFeature,
				aboutPod:   "forbids CPU feature " + feature,
				aboutNode:  "has it",
				aboutNodes: "have it",
				remedy:     fixedRemedy("add a node without that feature, or stop forbidding it and restart the VM"),
			}
		}
	}
	return rejection{
		reason:   report.ReasonNodeAffinity,
		aboutPod: "has a node affinity for " + formatAlternatives(unmet),
		remedy:   fixedRemedy("widen its node affinity, or label a node to match"),
	}
}
