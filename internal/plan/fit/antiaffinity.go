package fit

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// requiredAntiAffinityTerms returns the terms of a pod's required pod anti-affinity.
func requiredAntiAffinityTerms(pod *corev1.Pod) []corev1.PodAffinityTerm {
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		return a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return nil
}

// antiAffinityConstraints keeps a pod away from those that its own terms select, with a constraint for each term.
func (f *Forecast) antiAffinityConstraints(pending *pendingPod, assume assumptions) []constraint {
	var constraints []constraint
	for i := range pending.antiAffinity {
		term := &pending.antiAffinity[i]
		t := f.model.topology(term.topologyKey)
		rule := &exclusion{
			domainCounts: newDomainCounts(t),
			excludes:     func(other *placedPod) bool { return term.selects(other.pod) },
			explain:      func() rejection { return antiAffinityRejection(pending, term, t.domainNoun()) },
		}
		rule.countPresent(f, f.model.pods.selectedBy(*term), pending, assume)
		constraints = append(constraints, rule)
	}
	return constraints
}

// antiAffinityRejection explains a pod's own term. domain is a word such as "node" or "zone".
func antiAffinityRejection(pending *pendingPod, term *podTerm, domain string) rejection {
	message := fmt.Sprintf("must not share a %s with %s", domain, term.describePods())
	selectsOwnSource := pending.source != nil && term.selects(pending.source.pod)
	if selectsOwnSource && domain != "node" {
		message += ", which its own source pod does until the migration ends"
	}
	return rejection{
		reason:   report.ReasonPodAntiAffinity,
		aboutPod: message,
		remedy:   fixedRemedy("make its pod anti-affinity preferred instead of required, or add a %s", domain),
	}
}

// othersAntiAffinityConstraints keeps a pod away from those whose terms select it, with a constraint
// for each topology key of such terms.
func (f *Forecast) othersAntiAffinityConstraints(
	pending *pendingPod, batch []*pendingPod, assume assumptions,
) []constraint {
	ownersByKey := map[string][]*placedPod{}
	for _, found := range f.model.pods.termsSelecting(pending.Pod) {
		key := found.term.topologyKey
		ownersByKey[key] = append(ownersByKey[key], found.owner)
	}
	// Pods that are not in the snapshot are counted later, but their keys need a constraint too.
	addKeys := func(terms []podTerm) {
		for i := range terms {
			key := terms[i].topologyKey
			if terms[i].selects(pending.Pod) && ownersByKey[key] == nil {
				ownersByKey[key] = []*placedPod{}
			}
		}
	}
	for _, added := range f.added {
		addKeys(added.antiAffinity)
	}
	for _, other := range batch {
		if other != pending {
			addKeys(other.antiAffinity)
		}
	}
	if len(ownersByKey) == 0 {
		return nil
	}

	var constraints []constraint
	for _, key := range slices.Sorted(maps.Keys(ownersByKey)) {
		// A pod counts once, however many of its terms select this one.
		owners := ownersByKey[key]
		slices.SortFunc(owners, func(a, b *placedPod) int { return a.id - b.id })
		owners = slices.Compact(owners)

		rule := newOthersAntiAffinity(pending.Pod, f.model.topology(key))
		rule.countPresent(f, owners, pending, assume)
		constraints = append(constraints, rule)
	}
	return constraints
}

// newOthersAntiAffinity returns a constraint, with nothing counted yet, that keeps a pod out of the
// domains of the pods whose anti-affinity selects it in one topology.
func newOthersAntiAffinity(pod *corev1.Pod, t *topology) *exclusion {
	selectsPod := func(term podTerm) bool { return term.topologyKey == t.key && term.selects(pod) }
	return &exclusion{
		domainCounts: newDomainCounts(t),
		excludes:     func(other *placedPod) bool { return slices.ContainsFunc(other.antiAffinity, selectsPod) },
		explain:      func() rejection { return othersAntiAffinityRejection(t.domainNoun()) },
	}
}

// othersAntiAffinityRejection explains another pod's term. domain is a word such as "node" or "zone".
func othersAntiAffinityRejection(domain string) rejection {
	return rejection{
		reason:   report.ReasonPodAntiAffinity,
		aboutPod: "is kept out by the anti-affinity of a pod in the same " + domain,
		remedy: func(node string) remedy.Remedy {
			return remedy.Advise("move the pod whose anti-affinity keeps it off %s, or add a %s", node, domain)
		},
	}
}
