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

// AfterMoves returns the snapshot with some pods and VMIs on other nodes. It shares all else with this one, since a
// roll's forecast makes a snapshot for each node.
func (s *Snapshot) AfterMoves(moves Moves) *Snapshot {
	next := *s
	next.Pods, next.podsByNode = applyMoves(s.Pods, s.podsByNode, moves.Pods,
		func(pod *corev1.Pod) string { return pod.Spec.NodeName })
	next.VMIs, next.vmisByNode = applyMoves(s.VMIs, s.vmisByNode, moves.VMIs,
		func(vmi *VMI) string { return vmi.Status.NodeName })
	return &next
}

// applyMoves returns copies of a list and of its index by node, in which each moved object replaces its namesake.
func applyMoves[T Object](
	list List[T], byNode map[string][]T, moved []T, nodeOf func(T) string,
) (List[T], map[string][]T) {
	list = slices.Clone(list)
	byNode = maps.Clone(byNode)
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
	return list, byNode
}
