package fit

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// listIndex finds the few pods that a rule may concern in a list of predicted ones, by their positions. Several pods
// may share a position, so what it finds has to be checked. The lists that it returns are sorted.
type listIndex struct {
	byLabel      cluster.LabelIndex
	antiAffinity cluster.SelectorIndex
}

// add lists a pod at a position.
func (x *listIndex) add(position int, placed *placedPod) {
	x.byLabel.Add(position, placed.pod.Labels)
	for i := range placed.antiAffinity {
		term := &placed.antiAffinity[i]
		x.antiAffinity.Add(position, term.scope(), term.requirements)
	}
}

// all returns every position.
func (x *listIndex) all() []int { return x.byLabel.Candidates(nil) }

// maybeSelectedBy returns some positions that include those of all the pods that a term selects.
func (x *listIndex) maybeSelectedBy(term *podTerm) []int {
	return x.byLabel.Candidates(term.requirements)
}

// mayExclude returns some positions that include those of all the pods whose anti-affinity selects a pod.
func (x *listIndex) mayExclude(pod *corev1.Pod) []int {
	return x.antiAffinity.Candidates(pod.Namespace, pod.Labels)
}

// indexedBatch has the pods that are placed together. Its index lists each, and its source pod, at its position.
type indexedBatch struct {
	pods  []*pendingPod
	index *listIndex
}

// indexBatch indexes the pods of a batch, unless it has only one, which has no other to find.
func indexBatch(pods []*pendingPod) *indexedBatch {
	batch := &indexedBatch{pods: pods, index: &listIndex{}}
	if len(pods) == 1 {
		return batch
	}
	for i, pending := range pods {
		batch.index.add(i, &pending.placedPod)
		if pending.source != nil {
			batch.index.add(i, pending.source)
		}
	}
	return batch
}
