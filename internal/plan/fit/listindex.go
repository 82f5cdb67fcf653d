package fit

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// listIndex finds the few pods that a rule may concern in a list of predicted ones, by their positions. Several pods
// may share a position, so what it finds has to be checked. The lists that it returns are sorted.
type listIndex struct {
	size         int
	byLabel      map[label][]int
	antiAffinity cluster.SelectorIndex
}

type label struct{ key, value string }

func newListIndex() *listIndex { return &listIndex{byLabel: map[label][]int{}} }

// add lists a pod at a position.
func (x *listIndex) add(position int, placed *placedPod) {
	x.size = max(x.size, position+1)
	for key, value := range placed.pod.Labels {
		l := label{key, value}
		if at, listed := slices.BinarySearch(x.byLabel[l], position); !listed {
			x.byLabel[l] = slices.Insert(x.byLabel[l], at, position)
		}
	}
	for i := range placed.antiAffinity {
		term := &placed.antiAffinity[i]
		x.antiAffinity.Add(position, term.scope(), term.requirements)
	}
}

// all returns every position.
func (x *listIndex) all() []int {
	positions := make([]int, x.size)
	for i := range positions {
		positions[i] = i
	}
	return positions
}

// maybeSelectedBy returns the positions of the pods with the rarest label that a term demands.
func (x *listIndex) maybeSelectedBy(term *podTerm) []int {
	var demanded [][]int
	for _, r := range term.requirements {
		if r.Operator == metav1.LabelSelectorOpIn && len(r.Values) == 1 {
			demanded = append(demanded, x.byLabel[label{r.Key, r.Values[0]}])
		}
	}
	if len(demanded) == 0 {
		return x.all()
	}
	return slices.MinFunc(demanded, func(a, b []int) int { return cmp.Compare(len(a), len(b)) })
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
	batch := &indexedBatch{pods: pods, index: newListIndex()}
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
