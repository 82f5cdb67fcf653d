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

func requiredNodes(a *corev1.Affinity) *corev1.NodeSelector {
	if a == nil || a.NodeAffinity == nil {
		return nil
	}
	return a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
}

// selects treats a malformed term as the scheduler does: it matches no node.
func selects(required nodeaffinity.RequiredNodeAffinity, node *corev1.Node) bool {
	ok, err := required.Match(node)
	return ok && err == nil
}

func termSelects(term corev1.NodeSelectorTerm, node *corev1.Node) bool {
	ok, err := schedulinghelper.MatchNodeSelectorTerms(node, &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{term},
	})
	return ok && err == nil
}

// unmetRequirements returns the first requirement of each term that a node fails.
func unmetRequirements(required *corev1.NodeSelector, node *corev1.Node) []corev1.NodeSelectorRequirement {
	type requirements = []corev1.NodeSelectorRequirement
	var unmet requirements
	for _, term := range required.NodeSelectorTerms {
		if i := slices.IndexFunc(term.MatchFields, func(r corev1.NodeSelectorRequirement) bool {
			return !termSelects(corev1.NodeSelectorTerm{MatchFields: requirements{r}}, node)
		}); i >= 0 {
			unmet = append(unmet, term.MatchFields[i])
		} else if i := slices.IndexFunc(term.MatchExpressions, func(r corev1.NodeSelectorRequirement) bool {
			return !termSelects(corev1.NodeSelectorTerm{MatchExpressions: requirements{r}}, node)
		}); i >= 0 {
			unmet = append(unmet, term.MatchExpressions[i])
		}
	}
	return unmet
}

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

func nodeAffinityMismatch(required *corev1.NodeSelector, node *corev1.Node) objection {
	if required == nil {
		return objection{
			reason: report.ReasonNodeSelector,
			text:   "has a node selector that is not valid",
			remedy: advise("correct its node selector"),
		}
	}
	unmet := unmetRequirements(required, node)
	// KubeVirt adds these two to every term, and the owner has never seen them.
	for _, r := range unmet {
		if r.Operator != corev1.NodeSelectorOpDoesNotExist {
			continue
		}
		if r.Key == virtv1.NodeHostModelIsObsoleteLabel {
			return objection{
				reason: report.ReasonCPUModel, text: "uses the host's CPU model",
				one: "has one that KubeVirt lists as obsolete", many: "have one that KubeVirt lists as obsolete",
				remedy: advise(
					"add a node with a newer CPU, or take its model off obsoleteCPUModels in the KubeVirt resource"),
			}
		}
		if feature, ok := strings.CutPrefix(r.Key, virtv1.CPUFeatureLabel); ok {
			return objection{
				reason: report.ReasonCPUFeature, text: "forbids CPU feature " + feature,
				one: "has it", many: "have it",
				remedy: advise("add a node without that feature, or stop forbidding it and restart the VM"),
			}
		}
	}
	return objection{
		reason: report.ReasonNodeAffinity,
		text:   "has a node affinity for " + formatAlternatives(unmet),
		remedy: advise("widen its node affinity, or label a node to match"),
	}
}
