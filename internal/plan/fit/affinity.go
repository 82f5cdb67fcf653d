package fit

import (
	"fmt"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// podAffinity is all of a pod's required affinity. The scheduler counts only the
// pods that match every term, and wants one in the node's domain for each term.
type podAffinity struct {
	terms  []podTerm
	counts []domainCounts // by term
	total  int
	// matchesSelf lets the first pod of a group that has affinity to itself go anywhere.
	matchesSelf bool
}

func (f *Forecast) affinity(j *job, o outlook) []constraint {
	affinity := j.Pod.Spec.Affinity
	if affinity == nil || affinity.PodAffinity == nil ||
		len(affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) == 0 {
		return nil
	}
	a := &podAffinity{
		terms: predictedTerms(f.model.snapshot, j.Pod,
			affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution),
	}
	for _, term := range a.terms {
		a.counts = append(a.counts, newDomainCounts(f.model.topology(term.topologyKey)))
	}
	a.matchesSelf = a.concerns(&j.placedPod)

	anchored := false
	f.present(f.model.pods.selectedBy(a.terms[0]), a, func(other *placedPod) {
		if a.concerns(other) {
			a.count(other.node, 1)
			anchored = anchored || !o.mayGo(other, j)
		}
	})
	if o.moves(a, j) || a.matchesSelf && a.total > 0 && !anchored {
		return nil
	}
	return []constraint{a}
}

func (a *podAffinity) concerns(other *placedPod) bool {
	return !slices.ContainsFunc(a.terms, func(t podTerm) bool { return !t.selects(other.pod) })
}

func (a *podAffinity) count(node, delta int) {
	for _, c := range a.counts {
		if c.domain[node] != noDomain {
			c.count(node, delta)
			a.total += delta
		}
	}
}

func (a *podAffinity) admits(node int) bool { return a.unmet(node) < 0 }

// unmet returns the position of the first term that a node fails, or -1.
func (a *podAffinity) unmet(node int) int {
	first := a.matchesSelf && a.total == 0
	return slices.IndexFunc(a.counts, func(c domainCounts) bool {
		return c.domain[node] == noDomain || !first && !c.occupied(node)
	})
}

func (a *podAffinity) objection(node int) objection {
	i := a.unmet(node)
	return objection{
		reason: report.ReasonPodAffinity,
		text:   fmt.Sprintf("must share a %s with %s", a.counts[i].noun(), a.terms[i].pods()),
		remedy: advise(
			"move the pods that it must be near first, or make its pod affinity preferred instead of required"),
	}
}
