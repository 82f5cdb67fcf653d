package fit

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func antiAffinityTerms(pod *corev1.Pod) []corev1.PodAffinityTerm {
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		return a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return nil
}

// antiAffinity keeps a pod away from those that its own terms select.
func (f *Forecast) antiAffinity(j *job, o outlook) []constraint {
	var constraints []constraint
	for _, term := range j.excludes {
		t := f.model.topology(term.topologyKey)
		r := &antiAffinity{domainCounts: newDomainCounts(t),
			excludes: func(other *placedPod) bool { return term.selects(other.pod) }, why: func() objection {
				text := fmt.Sprintf("must not share a %s with %s", t.noun(), term.pods())
				if j.leaves != nil && term.selects(j.leaves.pod) && t.noun() != "node" {
					text += ", which its own source pod does until the migration ends"
				}
				return objection{
					reason: report.ReasonPodAntiAffinity, text: text,
					remedy: advise("make its pod anti-affinity preferred instead of required, or add a %s", t.noun()),
				}
			}}
		r.populate(f, f.model.pods.selectedBy(term), j, o)
		constraints = append(constraints, r)
	}
	return constraints
}

// othersAntiAffinity keeps a pod away from those whose terms select it.
func (f *Forecast) othersAntiAffinity(j *job, peers []*job, o outlook) []constraint {
	owners := map[string][]*placedPod{} // by topology key
	for _, r := range f.model.pods.excluding(j.Pod) {
		owners[r.term.topologyKey] = append(owners[r.term.topologyKey], r.owner)
	}
	noteKeys := func(terms []podTerm) {
		for i := range terms {
			if key := terms[i].topologyKey; terms[i].selects(j.Pod) && owners[key] == nil {
				owners[key] = []*placedPod{}
			}
		}
	}
	for _, r := range f.assumed {
		noteKeys(r.excludes)
	}
	for _, peer := range peers {
		if peer != j {
			noteKeys(peer.excludes)
		}
	}
	if len(owners) == 0 {
		return nil
	}

	var constraints []constraint
	for _, key := range slices.Sorted(maps.Keys(owners)) {
		t := f.model.topology(key)
		r := &antiAffinity{
			domainCounts: newDomainCounts(t),
			excludes: func(other *placedPod) bool {
				return slices.ContainsFunc(other.excludes, func(term podTerm) bool {
					return term.topologyKey == key && term.selects(j.Pod)
				})
			},
			why: func() objection {
				return objection{
					reason: report.ReasonPodAntiAffinity,
					text:   fmt.Sprintf("is kept out by the anti-affinity of a pod in the same %s", t.noun()),
					remedy: func(node string) remedy.Remedy {
						return remedy.Say("move the pod whose anti-affinity keeps it off %s, or add a %s",
							node, t.noun())
					},
				}
			},
		}
		// A pod counts once, however many of its terms select this one.
		slices.SortFunc(owners[key], func(a, b *placedPod) int { return a.id - b.id })
		r.populate(f, slices.Compact(owners[key]), j, o)
		constraints = append(constraints, r)
	}
	return constraints
}
