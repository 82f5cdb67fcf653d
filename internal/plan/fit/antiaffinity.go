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
			candidates:   func(index *listIndex) []int { return index.maybeSelectedBy(term) },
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
	pending *pendingPod, batch *indexedBatch, assume assumptions,
) []constraint {
	ownersByKey := f.model.excludersOf(pending.Pod)
	// Pods that are not in the snapshot are counted later, but their keys need a constraint too.
	addKeys := func(terms []podTerm) {
		for i := range terms {
			key := terms[i].topologyKey
			if ownersByKey[key] == nil && terms[i].selects(pending.Pod) {
				ownersByKey[key] = []int{}
			}
		}
	}
	for _, added := range f.addedAt(f.addedIndex.mayExclude(pending.Pod)) {
		addKeys(added.antiAffinity)
	}
	if batch != nil {
		for _, i := range batch.index.mayExclude(pending.Pod) {
			if batch.pods[i] != pending {
				addKeys(batch.pods[i].antiAffinity)
			}
		}
	}
	if len(ownersByKey) == 0 {
		return nil
	}

	var constraints []constraint
	for _, key := range slices.Sorted(maps.Keys(ownersByKey)) {
		rule := newOthersAntiAffinity(pending.Pod, f.model.topology(key))
		rule.countPresent(f, ownersByKey[key], pending, assume)
		constraints = append(constraints, rule)
	}
	return constraints
}

// excludersOf returns, by topology key, the ids of the placed pods whose anti-affinity selects a pod.
func (m *Model) excludersOf(pod *corev1.Pod) map[string][]int {
	byKey := map[string][]int{}
	for _, id := range m.pods.mayExclude(pod) {
		if m.placed[id] == nil {
			continue
		}
		terms := m.placed[id].antiAffinity
		for i := range terms {
			ids := byKey[terms[i].topologyKey]
			// A pod counts once, however many of its terms select this one.
			counted := len(ids) > 0 && ids[len(ids)-1] == id
			if !counted && terms[i].selects(pod) {
				byKey[terms[i].topologyKey] = append(ids, id)
			}
		}
	}
	return byKey
}

// newOthersAntiAffinity returns a constraint, with nothing counted yet, that keeps a pod out of the
// domains of the pods whose anti-affinity selects it in one topology.
func newOthersAntiAffinity(pod *corev1.Pod, t *topology) *exclusion {
	selectsPod := func(term podTerm) bool { return term.topologyKey == t.key && term.selects(pod) }
	return &exclusion{
		domainCounts: newDomainCounts(t),
		excludes:     func(other *placedPod) bool { return slices.ContainsFunc(other.antiAffinity, selectsPod) },
		candidates:   func(index *listIndex) []int { return index.mayExclude(pod) },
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
