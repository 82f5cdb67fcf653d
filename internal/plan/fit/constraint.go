package fit

// constraint is a rule of one pending pod whose answer depends on where other pods are: a host port,
// pod affinity, pod anti-affinity or topology spread.
type constraint interface {
	// concerns reports whether the presence of a pod matters to the rule.
	concerns(other *placedPod) bool
	// candidatesIn returns some positions that include those of all the pods in an index that it concerns.
	candidatesIn(index *listIndex) []int
	// count records that such a pod has come to a node (+1) or left it (-1).
	count(node, delta int)
	// admits reports whether the rule lets the pending pod go to a node.
	admits(node int) bool
	// rejection explains a node that it does not admit.
	rejection(node int) rejection
}

// constraintsOf returns a pod's constraints, with the pods of the forecast counted. batch has the
// pods that are placed together with it, and may be nil.
func (f *Forecast) constraintsOf(pending *pendingPod, batch *indexedBatch, assume assumptions) []constraint {
	var all []constraint
	all = append(all, f.hostPortConstraints(pending, assume)...)
	all = append(all, f.affinityConstraints(pending, assume)...)
	all = append(all, f.antiAffinityConstraints(pending, assume)...)
	all = append(all, f.othersAntiAffinityConstraints(pending, batch, assume)...)
	all = append(all, f.spreadConstraints(pending, assume)...)
	return all
}

// firstViolated returns the first constraint that refuses a node, or nil.
func firstViolated(constraints []constraint, node int) constraint {
	for _, c := range constraints {
		if !c.admits(node) {
			return c
		}
	}
	return nil
}

// domainCounts counts pods in each domain of a topology.
type domainCounts struct {
	*topology
	pods []int32 // by domain
}

func newDomainCounts(t *topology) domainCounts {
	return domainCounts{topology: t, pods: make([]int32, t.domains)}
}

// count adds delta to the count of a node's domain, if the node is in one.
func (c domainCounts) count(node, delta int) {
	if domain := c.domain[node]; domain != noDomain {
		c.pods[domain] += int32(delta)
	}
}

// occupied reports whether any counted pod is in a node's domain.
func (c domainCounts) occupied(node int) bool {
	domain := c.domain[node]
	return domain != noDomain && c.pods[domain] > 0
}

// exclusion is a constraint that keeps a pod out of every domain that holds certain others, as pod
// anti-affinity and host ports do. It is the one kind that no order of arrival can get around.
type exclusion struct {
	domainCounts
	excludes   func(*placedPod) bool
	candidates func(*listIndex) []int
	explain    func() rejection
}

// concerns reports whether a pod is one of those to keep away from.
func (x *exclusion) concerns(other *placedPod) bool { return x.excludes(other) }

func (x *exclusion) candidatesIn(index *listIndex) []int { return x.candidates(index) }

// admits reports whether a node's domain holds none of the pods to keep away from.
func (x *exclusion) admits(node int) bool { return !x.occupied(node) }

// rejection explains the exclusion, which reads the same for every node.
func (x *exclusion) rejection(int) rejection { return x.explain() }

// countPresent counts the excluded pods that will still be there when a pending pod is scheduled.
// inSnapshot has the ids of those of the snapshot, and the forecast supplies those that it has added.
func (x *exclusion) countPresent(f *Forecast, inSnapshot []int, pending *pendingPod, assume assumptions) {
	f.forEachPresent(inSnapshot, x, func(other *placedPod) {
		if !assume.mayBeGone(other, pending) {
			x.count(other.node, 1)
		}
	})
}
