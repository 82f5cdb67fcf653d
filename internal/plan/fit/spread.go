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
	term          podTerm
	maxSkew       int32
	selfCount     int32  // 1 if the pod counts towards its own constraint
	included      []bool // by node: whether its pods count
	eligible      []bool // by domain: whether it has an included node
	tooFewDomains bool   // there are fewer eligible domains than minDomains

	minCount      int32 // the count of the emptiest eligible domain
	minCountKnown bool
}

// spreadConstraints returns a pod's DoNotSchedule topology spread constraints. It leaves out those
// whose counts the assumed moves might change, since they might then admit any node.
func (f *Forecast) spreadConstraints(pending *pendingPod, assume assumptions) []constraint {
	var rules []corev1.TopologySpreadConstraint
	var topologies []*topology
	for _, rule := range pending.Pod.Spec.TopologySpreadConstraints {
		if rule.WhenUnsatisfiable == corev1.DoNotSchedule {
			rules = append(rules, rule)
			topologies = append(topologies, f.model.topology(rule.TopologyKey))
		}
	}

	var constraints []constraint
	for _, rule := range rules {
		s := f.newSpread(pending, rule, topologies)
		countsMayChange := assume.otherMovesAffect(s, pending)
		f.forEachPresent(f.model.pods.selectedBy(s.term), s, func(other *placedPod) {
			if !s.isCountable(other) {
				return
			}
			s.count(other.node, 1)
			countsMayChange = countsMayChange || assume.mayBeGone(other, pending)
		})
		if !countsMayChange {
			constraints = append(constraints, s)
		}
	}
	return constraints
}

// newSpread reads one rule, and works out which nodes and domains count for it. It counts no pods yet.
// topologies are those of all the pod's rules: the scheduler ignores a node that lacks any of their labels.
func (f *Forecast) newSpread(
	pending *pendingPod, rule corev1.TopologySpreadConstraint, topologies []*topology,
) *spread {
	t := f.model.topology(rule.TopologyKey)
	term := corev1.PodAffinityTerm{LabelSelector: rule.LabelSelector}
	s := &spread{
		domainCounts: newDomainCounts(t),
		term:         admittedTerm(f.model.snapshot, pending.Pod, term),
		maxSkew:      rule.MaxSkew,
		included:     make([]bool, len(f.states)),
		eligible:     make([]bool, t.domains),
	}
	s.term.addLabelKeys(rule.MatchLabelKeys, metav1.LabelSelectorOpIn, pending.Pod.Labels)
	if s.term.selects(pending.Pod) {
		s.selfCount = 1
	}

	honorAffinity := honorsAffinity(rule)
	honorTaints := rule.NodeTaintsPolicy != nil && *rule.NodeTaintsPolicy == corev1.NodeInclusionPolicyHonor
	var eligibleDomains int32
	for n, state := range f.states {
		if honorAffinity && !pending.filter.nodes[n].selected {
			continue
		}
		if honorTaints && pending.filter.blockedByTaint(n, state) {
			continue
		}
		if slices.ContainsFunc(topologies, func(t *topology) bool { return t.domain[n] == noDomain }) {
			continue
		}
		s.included[n] = true
		if !s.eligible[t.domain[n]] {
			s.eligible[t.domain[n]] = true
			eligibleDomains++
		}
	}
	s.tooFewDomains = rule.MinDomains != nil && eligibleDomains < *rule.MinDomains
	return s
}

// honorsAffinity reports whether a rule ignores the nodes that fail the pod's node affinity, as it does by default.
func honorsAffinity(rule corev1.TopologySpreadConstraint) bool {
	return rule.NodeAffinityPolicy == nil || *rule.NodeAffinityPolicy == corev1.NodeInclusionPolicyHonor
}

// needsSeveralDomains reports whether a rule has a minDomains that a selector for a single node would not meet.
func needsSeveralDomains(rule corev1.TopologySpreadConstraint) bool {
	if rule.WhenUnsatisfiable != corev1.DoNotSchedule || !honorsAffinity(rule) {
		return false
	}
	return rule.MinDomains != nil && *rule.MinDomains > 1
}

// isCountable follows the scheduler, which counts no terminating pod, and no pod at all if the selector is empty.
func (s *spread) isCountable(other *placedPod) bool {
	return len(s.term.requirements) > 0 && !cluster.Terminating(other.pod)
}

// concerns reports whether a pod counts towards the skew.
func (s *spread) concerns(other *placedPod) bool {
	return s.isCountable(other) && s.term.selects(other.pod)
}

func (s *spread) candidatesIn(index *listIndex) []int { return index.maybeSelectedBy(&s.term) }

// count adds delta to the count of a node's domain, unless the rule ignores that node.
func (s *spread) count(node, delta int) {
	if s.included[node] {
		s.domainCounts.count(node, delta)
		s.minCountKnown = false
	}
}

// admits reports whether the skew would be within maxSkew with the pod on a node.
func (s *spread) admits(node int) bool {
	domain := s.domain[node]
	if domain == noDomain {
		return false
	}
	skew := s.pods[domain] + s.selfCount - s.globalMinimum()
	return skew <= s.maxSkew
}

// globalMinimum returns the count of the emptiest eligible domain, or 0 if there are fewer than minDomains.
func (s *spread) globalMinimum() int32 {
	if s.tooFewDomains {
		return 0
	}
	if !s.minCountKnown {
		s.minCount = math.MaxInt32
		s.minCountKnown = true
		for d, pods := range s.pods {
			if s.eligible[d] {
				s.minCount = min(s.minCount, pods)
			}
		}
	}
	return s.minCount
}

// rejection explains a node that lacks the topology's label, or on which the skew would be too great.
func (s *spread) rejection(node int) rejection {
	if s.domain[node] == noDomain {
		return rejection{
			reason:     report.ReasonTopologySpread,
			aboutPod:   "is spread by the node label " + s.key,
			aboutNode:  "lacks it",
			aboutNodes: "lack it",
			remedy:     labelNodeRemedy("", s.key, "VALUE"),
		}
	}
	pods := s.term.describePods()
	return rejection{
		reason:   report.ReasonTopologySpread,
		aboutPod: fmt.Sprintf("would spread %s too unevenly by %s (maxSkew %d)", pods, s.domainNoun(), s.maxSkew),
		remedy: fixedRemedy("loosen its topology spread: raise maxSkew, " +
			"or set nodeTaintsPolicy: Honor so that cordoned nodes do not count"),
	}
}
