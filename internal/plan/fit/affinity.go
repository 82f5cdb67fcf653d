package fit

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// podAffinity is all of a pod's required affinity. The scheduler counts only the
// pods that match every term, and wants one in the node's domain for each term.
type podAffinity struct {
	terms  []podTerm
	counts []domainCounts // by term
	total  int            // the sum of all the counts
	// matchesSelf lets the first pod of a group that has affinity to itself go anywhere.
	matchesSelf bool
}

// requiredAffinityTerms returns the terms of a pod's required pod affinity.
func requiredAffinityTerms(pod *corev1.Pod) []corev1.PodAffinityTerm {
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		return a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return nil
}

// affinityConstraints returns a pod's required pod affinity as one constraint. It returns none if the
// pod has no such affinity, or if the moves that are assumed might satisfy it on any node.
func (f *Forecast) affinityConstraints(pending *pendingPod, assume assumptions) []constraint {
	terms := requiredAffinityTerms(pending.Pod)
	if len(terms) == 0 {
		return nil
	}
	a := &podAffinity{terms: predictedTerms(f.model.snapshot, pending.Pod, terms)}
	for _, term := range a.terms {
		a.counts = append(a.counts, newDomainCounts(f.model.topology(term.topologyKey)))
	}
	a.matchesSelf = a.concerns(&pending.placedPod)

	anyMatchStays := false
	f.forEachPresent(f.model.pods.selectedBy(a.terms[0]), a, func(other *placedPod) {
		if !a.concerns(other) {
			return
		}
		a.count(other.node, 1)
		if !assume.mayBeGone(other, pending) {
			anyMatchStays = true
		}
	})
	mayBecomeFirstOfGroup := a.matchesSelf && a.total > 0 && !anyMatchStays
	if mayBecomeFirstOfGroup || assume.otherMovesAffect(a, pending) {
		return nil
	}
	return []constraint{a}
}

// concerns reports whether a pod matches every term.
func (a *podAffinity) concerns(other *placedPod) bool {
	for i := range a.terms {
		if !a.terms[i].selects(other.pod) {
			return false
		}
	}
	return true
}

func (a *podAffinity) candidatesIn(index *listIndex) []int { return index.maybeSelectedBy(&a.terms[0]) }

// count adds delta to the count of a node's domain, for every term.
func (a *podAffinity) count(node, delta int) {
	for _, c := range a.counts {
		if c.domain[node] != noDomain {
			c.count(node, delta)
			a.total += delta
		}
	}
}

// admits reports whether a node meets every term.
func (a *podAffinity) admits(node int) bool { return a.firstUnmetTerm(node) < 0 }

// firstUnmetTerm returns the index of the first term that a node fails, or -1.
func (a *podAffinity) firstUnmetTerm(node int) int {
	isFirstOfGroup := a.matchesSelf && a.total == 0
	for i, c := range a.counts {
		if c.domain[node] == noDomain {
			return i
		}
		if !isFirstOfGroup && !c.occupied(node) {
			return i
		}
	}
	return -1
}

// rejection explains the first term that a node fails.
func (a *podAffinity) rejection(node int) rejection {
	const advice = "move the pods that it must be near first, or make its pod affinity preferred instead of required"
	i := a.firstUnmetTerm(node)
	return rejection{
		reason:   report.ReasonPodAffinity,
		aboutPod: fmt.Sprintf("must share a %s with %s", a.counts[i].domainNoun(), a.terms[i].describePods()),
		remedy:   fixedRemedy(advice),
	}
}
