package fit

import (
	"fmt"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// spread is one topology spread constraint that says DoNotSchedule.
type spread struct {
	domainCounts
	term     podTerm
	maxSkew  int32
	self     int32  // 1 if the pod counts towards its own constraint
	included []bool // by node: whether its pods count
	eligible []bool // by domain: whether it has an included node
	tooFew   bool   // there are fewer eligible domains than minDomains

	floor      int32 // the count of the emptiest eligible domain
	floorKnown bool
}

func (f *Forecast) spreads(j *job, o outlook) []constraint {
	var rules []corev1.TopologySpreadConstraint
	var topologies []*topology
	for _, rule := range j.Pod.Spec.TopologySpreadConstraints {
		if rule.WhenUnsatisfiable == corev1.DoNotSchedule {
			rules = append(rules, rule)
			topologies = append(topologies, f.model.topology(rule.TopologyKey))
		}
	}

	var constraints []constraint
	for _, rule := range rules {
		s := f.newSpread(j, rule, topologies)
		settled := !o.moves(s, j)
		f.present(f.model.pods.selectedBy(s.term), s, func(other *placedPod) {
			if s.counts(other) {
				s.count(other.node, 1)
				settled = settled && !o.mayGo(other, j)
			}
		})
		if settled {
			constraints = append(constraints, s)
		}
	}
	return constraints
}

func (f *Forecast) newSpread(j *job, rule corev1.TopologySpreadConstraint, topologies []*topology) *spread {
	t := f.model.topology(rule.TopologyKey)
	s := &spread{
		domainCounts: newDomainCounts(t),
		term:         admittedTerm(f.model.snapshot, j.Pod, corev1.PodAffinityTerm{LabelSelector: rule.LabelSelector}),
		maxSkew:      rule.MaxSkew,
		included:     make([]bool, len(f.states)),
		eligible:     make([]bool, t.domains),
	}
	s.term.narrow(rule.MatchLabelKeys, metav1.LabelSelectorOpIn, j.Pod.Labels)
	if s.term.selects(j.Pod) {
		s.self = 1
	}

	honorAffinity := honorsAffinity(rule)
	honorTaints := rule.NodeTaintsPolicy != nil && *rule.NodeTaintsPolicy == corev1.NodeInclusionPolicyHonor
	var domains int32
	for n, state := range f.states {
		if honorAffinity && !j.profile.nodes[n].selected || honorTaints && j.profile.repelled(n, state) ||
			slices.ContainsFunc(topologies, func(t *topology) bool { return t.domain[n] == noDomain }) {
			continue
		}
		s.included[n] = true
		if !s.eligible[t.domain[n]] {
			s.eligible[t.domain[n]] = true
			domains++
		}
	}
	s.tooFew = rule.MinDomains != nil && domains < *rule.MinDomains
	return s
}

func honorsAffinity(rule corev1.TopologySpreadConstraint) bool {
	return rule.NodeAffinityPolicy == nil || *rule.NodeAffinityPolicy == corev1.NodeInclusionPolicyHonor
}

// needsSeveralDomains reports whether a narrower node selector makes a rule stricter.
func needsSeveralDomains(rule corev1.TopologySpreadConstraint) bool {
	return rule.WhenUnsatisfiable == corev1.DoNotSchedule && honorsAffinity(rule) && rule.MinDomains != nil &&
		*rule.MinDomains > 1
}

// counts leaves out what the scheduler does: terminating pods, and all pods if
// the selector is empty.
func (s *spread) counts(other *placedPod) bool {
	return len(s.term.requirements) > 0 && !cluster.Terminating(other.pod)
}

func (s *spread) concerns(other *placedPod) bool { return s.counts(other) && s.term.selects(other.pod) }

func (s *spread) count(node, delta int) {
	if s.included[node] {
		s.domainCounts.count(node, delta)
		s.floorKnown = false
	}
}

func (s *spread) admits(node int) bool {
	d := s.domain[node]
	return d != noDomain && s.pods[d]+s.self-s.emptiest() <= s.maxSkew
}

func (s *spread) emptiest() int32 {
	if s.tooFew {
		return 0
	}
	if !s.floorKnown {
		s.floor = math.MaxInt32
		s.floorKnown = true
		for d, pods := range s.pods {
			if s.eligible[d] {
				s.floor = min(s.floor, pods)
			}
		}
	}
	return s.floor
}

func (s *spread) objection(node int) objection {
	if s.domain[node] == noDomain {
		return objection{
			reason: report.ReasonTopologySpread, text: "is spread by the node label " + s.key,
			one: "lacks it", many: "lack it",
			remedy: adviseLabel("", s.key, "VALUE"),
		}
	}
	return objection{
		reason: report.ReasonTopologySpread,
		text:   fmt.Sprintf("would spread %s too unevenly by %s (maxSkew %d)", s.term.pods(), s.noun(), s.maxSkew),
		remedy: advise("loosen its topology spread: raise maxSkew, or set nodeTaintsPolicy: " +
			"Honor so that cordoned nodes do not count"),
	}
}
