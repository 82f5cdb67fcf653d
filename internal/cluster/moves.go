package cluster

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Moves has some pods and VMIs of a snapshot as they will be on other nodes. Each differs from the original only in
// its node, a pod also in the rest of its spec, and a VMI in its conditions. So whatever an index knows of names,
// labels and owners still holds.
type Moves struct {
	Pods []*corev1.Pod
	VMIs []*VMI
}

// Clone returns a copy in which moves can be applied. It shares the objects, and all that no move changes.
func (s *Snapshot) Clone() *Snapshot {
	clone := *s
	clone.Pods = slices.Clone(s.Pods)
	clone.VMIs = slices.Clone(s.VMIs)
	clone.podsByNode = maps.Clone(s.podsByNode)
	clone.vmisByNode = maps.Clone(s.vmisByNode)
	return &clone
}

// ApplyMoves puts some pods and VMIs on other nodes. It changes the snapshot, which must be a Clone that is not shared.
// The lists that PodsOn and VMIsOn have returned stay as they were.
func (s *Snapshot) ApplyMoves(moves Moves) {
	applyMoves(s.Pods, s.podsByNode, moves.Pods, func(pod *corev1.Pod) string { return pod.Spec.NodeName })
	applyMoves(s.VMIs, s.vmisByNode, moves.VMIs, func(vmi *VMI) string { return vmi.Status.NodeName })
}

// applyMoves puts each moved object in place of its namesake, in a list and in its index by node.
func applyMoves[T Object](list List[T], byNode map[string][]T, moved []T, nodeOf func(T) string) {
	copied := sets.New[string]()
	editable := func(node string) List[T] {
		if !copied.Has(node) {
			copied.Insert(node)
			byNode[node] = slices.Clone(byNode[node])
		}
		return byNode[node]
	}
	for _, object := range moved {
		i, _ := list.Position(object.GetNamespace(), object.GetName())
		source := nodeOf(list[i])
		list[i] = object

		onSource := editable(source)
		i, _ = onSource.Position(object.GetNamespace(), object.GetName())
		byNode[source] = slices.Delete(onSource, i, i+1)

		target := nodeOf(object)
		onTarget := editable(target)
		i, _ = onTarget.Position(object.GetNamespace(), object.GetName())
		byNode[target] = slices.Insert(onTarget, i, object)
	}
}
